"""What the DICOM writers share: the scan that they refer to, and the attributes of a new series."""

from pathlib import Path
from typing import Any

from pydicom import Dataset
from pydicom.uid import generate_uid

from medengine._version import VERSION
from medengine.errors import InputError, UsageError
from medengine.image import Image, Source
from medengine.io.dicom.headers import quiet_pydicom, text

MAKER = "medengine"
SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")
OWN_UIDS = ("SOPClassUID", "SOPInstanceUID")
# They must be present, and may be empty.
PATIENT_AND_STUDY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)


def check_dicom_export(scan: Image | None) -> None:
    """Refuse a scan that a SEG or an SR cannot refer to."""
    if scan is None or not scan.source.dicom_headers:
        raise UsageError("export=dicom needs the scan as DICOM files: a SEG and an SR refer to its slices")
    with quiet_pydicom():
        for keyword in (*SHARED_UIDS, *OWN_UIDS):
            if not all(text(header, keyword) for header in scan.source.dicom_headers):
                raise InputError(f"{scan.source.name}: it has no {keyword}, which export=dicom must refer to")


def stand_in(header: Dataset) -> Dataset:
    """An instance's UIDs alone. highdicom refuses many real headers for a missing or malformed attribute."""
    bare = Dataset()
    for keyword in PATIENT_AND_STUDY:
        setattr(bare, keyword, None)
    for keyword in (*SHARED_UIDS, *OWN_UIDS, "SpecificCharacterSet", "Modality"):
        if keyword in header:
            bare[keyword] = header[keyword]
    return bare


def new_series(number: int, description: str) -> dict[str, Any]:
    """Arguments for one of highdicom's constructors."""
    return {
        "series_instance_uid": generate_uid(None),
        "series_number": number,
        "sop_instance_uid": generate_uid(None),
        "instance_number": 1,
        "manufacturer": MAKER,
        "manufacturer_model_name": MAKER,
        "software_versions": VERSION,
        "device_serial_number": "0",
        "series_description": description[:64],
    }


def join_study(dataset: Any, source: Source) -> Dataset:
    """Give a highdicom instance the patient and the study of the scan, as the scan has them."""
    dataset.copy_patient_and_study_information(source.dicom_headers[0])
    return dataset


def write_dicom(dataset: Dataset, path: Path) -> None:
    with quiet_pydicom():
        dataset.save_as(path, enforce_file_format=True)
