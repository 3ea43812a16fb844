"""Sorting a tree of DICOM files into studies, from headers alone."""

import datetime
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import Dataset

from medengine.errors import InputError
from medengine.io.dicom.frames import NOT_SCANS, is_cut_slice
from medengine.io.dicom.headers import quiet_pydicom, read_header, text, walk
from medengine.io.files import AnyPath, existing


@dataclass(frozen=True)
class Study:
    """The files of one visit, which `read_image` takes. The fields may identify the patient."""

    patient_id: str = field(repr=False)
    study_uid: str = field(repr=False)
    date: datetime.date | None = field(repr=False)
    files: tuple[Path, ...] = field(repr=False)


def study_key(dataset: Dataset) -> tuple[str, str, str]:
    """Where the study's UID was blanked, its date tells visits apart."""
    study_uid = text(dataset, "StudyInstanceUID")
    return text(dataset, "PatientID"), study_uid, "" if study_uid else text(dataset, "StudyDate")


def study_date(dataset: Dataset) -> datetime.date | None:
    for keyword in ("StudyDate", "SeriesDate", "AcquisitionDate"):
        try:
            return datetime.date.fromisoformat(text(dataset, keyword).replace(".", ""))
        except ValueError:
            continue
    return None


def find_studies(folder: AnyPath) -> list[Study]:
    """The studies with images below a folder, by patient and date.

    A file too damaged to name its study goes with the others in its folder, so that only their case fails.
    A folder of nothing but such files is a study of its own, which fails when it is read.
    """
    root = existing(folder)
    if not root.is_dir():
        raise InputError(f"{folder}: is not a folder")
    files, dates, damaged = defaultdict(list), {}, defaultdict(list)
    with quiet_pydicom():
        for file in walk(root):
            try:
                header = read_header(file)
            except InputError:
                if file.name.upper() != "DICOMDIR":
                    damaged[file.parent].append(file)
                continue
            if header is None or text(header.dataset, "Modality") in NOT_SCANS:
                continue
            cut = is_cut_slice(header)
            if header.has_pixels or (cut and "SeriesInstanceUID" in header.dataset):
                files[key := _key_in_tree(header.dataset, file)].append(file)
                dates[key] = study_date(header.dataset)
            elif cut:
                damaged[file.parent].append(file)
    studies = []
    for key, found in files.items():
        beside = [
            file for parent in sorted({file.parent for file in found}) for file in damaged.get(parent, ())
        ]
        studies.append(Study(key[0], key[1], dates[key], (*found, *beside)))
    claimed = {file.parent for found in files.values() for file in found}
    studies += [
        Study("", "", None, tuple(found)) for parent, found in damaged.items() if parent not in claimed
    ]
    return sorted(studies, key=lambda study: (study.patient_id, study.date or datetime.date.min, study.files))


def _key_in_tree(dataset: Dataset, file: Path) -> tuple[str, ...]:
    """With no study UID, files of different folders may be of different patients."""
    key = study_key(dataset)
    return *key, "" if key[1] or (key[0] and key[2]) else str(file.parent)
