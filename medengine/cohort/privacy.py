"""Keeps what may identify a patient out of the summary and out of the reasons for failures."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

_NAMES = re.compile(
    r"name|patient|subject|birth|accession|address|phone|mail|date|postcode|comment|descri|physician|folder"
    r"|(?<![a-z])((p|pat|pt|study|series|scan|exam|case|record|hospital|\w*instance)?u?id"
    r"|mrn|dob|ssn|nhs|nr|no|number|zip|street|city|initials|notes?|path|file"
    r"|person|participant|pt|pat|nom|labels|report|text)(?![a-z])"
)
_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d\b"
_UID = r"\d+(\.\d+){4,}|2\.25\.\d+"
_VALUES = re.compile(
    rf"{_DATE}|{_UID}|\b\d\d?[- ][a-z]{{3}}[a-z]*[- ]\d\d|(?<![\d.])\d{{6}}|\w\^\w|\w@\w|\\|^[/~.].*/|/.*/"
    r"|\.(nii|gz|nrrd|nhdr|mh[ad]|dcm|zip|json)$",
    re.I,
)
MIN_NAME_LENGTH = 5


def may_identify(column: str, cells: Iterable[str]) -> bool:
    """By its name, or by any cell that looks like a date, a path, a UID or a record number."""
    return bool(_NAMES.search(column)) or any(map(_VALUES.search, set(cells)))


def scrub(message: str, case: str, files: Mapping[str, Iterable[Path]], private: Iterable[str] = ()) -> str:
    """One line, with each path of an input replaced by the case and the input's key."""
    stand_ins: dict[str, str] = {}
    for key, paths in files.items():
        for path in paths:
            name = [path.name] if len(path.name) >= MIN_NAME_LENGTH and not path.name.isalpha() else []
            for text in (str(path), *name, *map(str, path.parents[:-1])):
                stand_ins.setdefault(text, f"{case} ({key})")
    stand_ins |= {text: "[withheld]" for text in private if len(text) >= MIN_NAME_LENGTH}
    if found := sorted((text for text in stand_ins if text in message), key=len, reverse=True):
        # What follows a known path may be a member of a zip, or a file that was sought and is not there.
        pattern = rf"(?<!\w)({'|'.join(map(re.escape, found))})(?!\w)(/.*?(?=: |$))?"
        message = re.sub(pattern, lambda match: stand_ins[match[1]], message, flags=re.S)
    return " ".join(re.sub(rf"\d{{4}}-\d\d-\d\d|{_UID}", "[withheld]", message).split())
