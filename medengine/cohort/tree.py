"""The cases in a folder: image files, DICOM studies, or both."""

import datetime
import json
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from medengine import io
from medengine.cohort import pseudonyms
from medengine.cohort.folder import CohortFolder
from medengine.cohort.member import DATE, Member, Roster
from medengine.cohort.stamps import glance
from medengine.digests import digest
from medengine.errors import InputError
from medengine.io.case_lists import checked_id
from medengine.io.dicom.headers import walk
from medengine.io.files import listed
from medengine.io.volume import volume_stem
from medengine.pipeline import FileInput, ImageInput, Pipeline

NO_DICOM = (".csv", ".json", ".txt", ".md", ".html", ".bval", ".bvec", ".raw", ".zraw")
LABEL_FILE = re.compile(r"(^|[_.-])(labels?|seg|segmentation|mask)$", re.I)
# Anonymisers leave these in every patient's files. Taken for an ID, they give growth between strangers.
NO_PATIENT = re.compile(r"anon(ym\w*[a-z])?|unknown|none|null|n/?a|removed|patient ?(id)?|id|[0x\W]*", re.I)


def find_in_folder(root: Path, pipeline: Pipeline, out: CohortFolder, key: Path | None) -> Roster:
    results = f"{root / out.path.relative_to(root.resolve())}/" if out.is_inside(root) else None
    files = [file for file in walk(root) if not (results and str(file).startswith(results))]
    images = [file for file in files if _stem(file) and not file.name.startswith(".")]
    others = [
        file for file in files if not (_stem(file) or file.name.startswith(".") or file.suffix in NO_DICOM)
    ]
    groups, unused = _group(images, root, pipeline)
    notes = [f"{unused} image file(s) were left out: their names fit no input"] if unused else []
    key = pseudonyms.key_path(key, out)
    if studies := _studies(root, others, key) if others else []:
        members = _pseudonymous(studies, groups, root, pipeline, out, key)
        return Roster(
            members, [*notes, f"{key} joins the pseudonyms to patients; keep it, and do not share it"]
        )
    if not groups:
        names = listed([f"CASE_{name}.nii.gz" for name in _image_inputs(pipeline)])
        raise InputError(f"{root}: holds no DICOM study, and no image files such as {names}")
    return Roster([Member(checked_id(case, str(root)), sources) for case, sources in groups.items()], notes)


def _stem(file: Path) -> str:
    """Nothing, unless the file is a whole image."""
    return file.stem if file.suffix.lower() == ".zip" else volume_stem(file)


def _image_inputs(pipeline: Pipeline) -> dict[str, ImageInput]:
    return {key: one for key, one in pipeline.inputs.items() if isinstance(one, ImageInput)}


def _group(files: list[Path], root: Path, pipeline: Pipeline) -> tuple[dict[str, dict[str, Path]], int]:
    """`7_t2.nii` and `7/t2.nii` are the input t2 of case 7. Any other name is a pipeline's only image."""
    images = _image_inputs(pipeline)
    only = next(iter(images)) if len(images) == 1 else None
    keys = {key: key for key, one in pipeline.inputs.items() if not isinstance(one, FileInput)}
    if only and (modality := images[only].modality):
        keys.setdefault(modality.lower(), only)
    ending = re.compile(rf"(.+?)[_.-]({'|'.join(map(re.escape, keys))})", re.I)
    groups: dict[str, dict[str, Path]] = defaultdict(dict)
    unused = 0
    for file in files:
        name = "_".join([*file.parts[len(root.parts) : -1], _stem(file)])
        if match := ending.fullmatch(name):
            name, wanted = match[1], [keys[match[2].lower()]]
        elif file.suffix.lower() == ".zip" or (only and not LABEL_FILE.search(name)):
            wanted = list(images)
        else:
            unused += 1
            continue
        for key in wanted:
            if (other := groups[name].setdefault(key, file)) != file:
                raise InputError(f"{other} and {file} are both {key}= of case {name}; rename one")
    return groups, unused


def _studies(root: Path, files: list[Path], key: Path) -> list[io.Study]:
    """Headers are read again only when a file changed. The listing names patients, so it lies by the key."""
    cache, state = key.with_name(f".{key.stem}.{digest(str(root))[:12]}.json"), digest(glance(files))
    try:
        cached_state, rows = json.loads(cache.read_bytes())
    except (OSError, ValueError):
        cached_state, rows = None, []
    if cached_state == state:
        return [
            io.Study(
                patient, uid, day and datetime.date.fromisoformat(day), tuple(files[at] for at in places)
            )
            for patient, uid, day, places in rows
        ]
    studies = io.find_studies(root)
    place = {file: at for at, file in enumerate(files)}
    if studies and all(file in place for study in studies for file in study.files):
        rows = [[one.patient_id, one.study_uid, one.date, [place[f] for f in one.files]] for one in studies]
        with pseudonyms.private_file(cache) as draft:
            draft.write_text(json.dumps([state, rows], default=str), encoding="utf-8")
    return studies


def _pseudonymous(
    studies: list[io.Study],
    groups: dict[str, dict[str, Path]],
    root: Path,
    pipeline: Pipeline,
    out: CohortFolder,
    key: Path,
) -> list[Member]:
    """Image files among DICOM studies get pseudonyms too: their folders may be named after patients."""
    dated = DATE in pipeline.Settings.model_fields
    members, identities = [], []
    for study in studies:
        patient = None if NO_PATIENT.fullmatch(study.patient_id) else study.patient_id
        settings = {DATE: study.date} if dated and patient and study.date else {}
        sources = dict.fromkeys(_image_inputs(pipeline), study.files)
        members.append(Member("", sources, settings, patient, study.date))
        where = str(study.files[0].parent.relative_to(root))
        date = str(study.date or "")
        identities.append(pseudonyms.Identity(study.patient_id, study.study_uid, date, where, bool(patient)))
    for name, paths in groups.items():
        members.append(Member("", paths))
        identities.append(pseudonyms.Identity("", "", "", name, False))
    named = [
        replace(member, case=case, carried={"patient": patient})
        for member, (case, patient) in zip(members, pseudonyms.assign(identities, key, out), strict=True)
    ]
    # The order of the patients' real IDs is not passed on.
    return sorted(named, key=lambda member: member.case)
