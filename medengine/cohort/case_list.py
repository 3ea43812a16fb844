"""A CSV list of cases: which column is an input, a setting, or text for the summary."""

import datetime
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medengine import io
from medengine.cohort.member import DATE, PRIOR, PRIOR_DATE, Member, Roster
from medengine.cohort.privacy import may_identify
from medengine.cohort.units import Quantity
from medengine.errors import InputError, UsageError
from medengine.job import JobSettings
from medengine.pipeline import Pipeline
from medengine.settings import pick

READING = ("series", "label", "hu_offset")
PATIENT_COLUMNS = ("patient", "patient_id", "patientid", "subject", "subject_id", "mrn")
DATE_COLUMNS = (DATE, "scan_date", "study_date", "studydate", "exam_date")
BLANKS = {"na", "n/a", "#n/a", "nan", "null", "-", "?", "unknown"}


@dataclass(frozen=True)
class Columns:
    settings: dict[str, str | Quantity]
    """By column, the setting that it gives."""
    patient: str | None
    date: str | None
    carried: list[str]


def read_list(path: Path, pipeline: Pipeline, common: dict[str, Any], carry: Collection[str]) -> Roster:
    """`common` holds the call's settings, which a row's are checked together with."""
    rows = io.read_case_list(path, list(pipeline.inputs))
    cells = defaultdict(list)
    for row in rows:
        for name, cell in row.values.items():
            cells[name].append(cell)
    if stray := set(carry) - cells.keys():
        raise UsageError(f"carry={min(stray)}: {path} has no such column with values")
    try:
        columns = _sort_columns(cells, pipeline, carry)
        quantities = {name: one for name, one in columns.settings.items() if isinstance(one, Quantity)}
        notes = [note for name, one in quantities.items() if (note := one.assumption(cells[name]))]
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if withheld := [name for name in cells if name not in columns.carried]:
        notes.append(f"left out of summary.csv, as they may identify a patient: {', '.join(withheld)}")
    members, checked = [], set()
    for row in rows:
        try:
            members.append(member := _member(row, columns))
            if (own := tuple(member.settings.items())) not in checked:
                pick(pipeline.Settings, common | dict(own))
                pick(JobSettings, dict(own))
                checked.add(own)
        except (ValueError, UsageError) as error:
            raise InputError(f"{path}, line {row.line}: {error}") from None
    return Roster(members, notes)


def _sort_columns(cells: dict[str, list[str]], pipeline: Pipeline, carry: Collection[str]) -> Columns:
    known = [*pipeline.Settings.describe(), *READING]
    dated = DATE in known or PRIOR in pipeline.inputs
    date = next((name for name in DATE_COLUMNS if name in cells and dated), None)
    settings: dict[str, str | Quantity] = {}
    givers: dict[str, str] = {}
    for name in cells:
        key = DATE if name == date else name
        if setting := key if key in known else Quantity.of(name, known):
            key = setting.setting if isinstance(setting, Quantity) else key
            if givers.setdefault(key, name) != name:
                raise ValueError(f"the columns {givers[key]} and {name} both give {key}; keep one")
            settings[name] = setting
    hidden = {name for name, field in pipeline.Settings.model_fields.items() if field.exclude}
    carried = [
        name for name in cells if name in carry or not (name in hidden or may_identify(name, cells[name]))
    ]
    return Columns(settings, next((name for name in PATIENT_COLUMNS if name in cells), None), date, carried)


def _member(row: io.CaseRow, columns: Columns) -> Member:
    given = {name: cell for name, cell in row.values.items() if cell.casefold() not in BLANKS}
    if re.fullmatch(r"\d(\.\d+)?E\+\d+", given.get(columns.patient or "", "")):
        raise ValueError("a spreadsheet has rounded the patient's ID; format that column as text")
    settings: dict[str, Any] = {}
    for name, setting in columns.settings.items():
        if name not in given:
            continue
        if isinstance(setting, Quantity):
            settings[setting.setting] = setting.convert(given[name])
        else:
            settings[setting] = _date(given[name]) if setting in (DATE, PRIOR_DATE) else given[name]
    return Member(
        row.case,
        row.paths,
        settings,
        given.get(columns.patient or ""),
        _date(given[columns.date]) if columns.date in given else None,
        {name: row.values[name] for name in columns.carried if name in row.values},
    )


def _date(cell: str) -> datetime.date:
    try:
        return datetime.datetime.fromisoformat(re.sub(r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-", cell)).date()
    except ValueError:
        raise ValueError(f"the date {cell!r} is unclear; write it as YYYY-MM-DD") from None
