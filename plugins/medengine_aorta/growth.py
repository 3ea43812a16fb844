"""Growth since an earlier scan: the two profiles aligned by their landmarks."""

from __future__ import annotations

import datetime
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medengine import Array, Finding, Flag, InputError, Job, Missing, Result, Source, curves, io
from medengine_aorta.anatomy import POSITIONS, SEGMENTS
from medengine_aorta.settings import AortaSettings, Thresholds

# The hiatus is no anchor: the level that stands for it moves with each breath.
ANCHORS = ("valve", "brachiocephalic", "left_subclavian")
# Positions that are defined by the shape of the root are compared with themselves.
SELF_ALIGNED = ("sinuses", "sinotubular_junction")
CLOCK_DAYS = 4_000_000
LONGEST_INTERVAL_YEARS = 40
YEAR_DAYS = 365.25


@dataclass(frozen=True)
class Exam:
    """What growth needs of a result."""

    content: dict[str, Any]
    points_mm: Array
    diameters_mm: Array
    name: str = "prior"
    source: Source = Source()  # noqa: RUF009

    @classmethod
    def of(cls, content: dict[str, Any], table: Any, **more: Any) -> Exam:
        def numbers(column: str) -> Array:
            return np.array([np.nan if cell in ("", None) else float(cell) for cell in table[column]])

        points = np.stack([numbers(f"{axis}_mm") for axis in "xyz"], axis=1)
        return cls(content, points, numbers("max_diameter_mm"), **more)

    @property
    def model(self) -> str | None:
        """The hash of the network that drew the aorta, if one did."""
        methods = self.content.get("provenance", {}).get("methods", {})
        return methods.get("segmentation", {}).get("model_sha256")

    def anchors(self) -> dict[str, tuple[int, str]]:
        marks = {name: self.content["landmarks"].get(name) for name in ANCHORS}
        return {
            name: (curves.nearest(self.points_mm, np.array(mark["point_mm"])), mark["method"])
            for name, mark in marks.items()
            if mark and not mark["method"].startswith("fallback")
        }


def read_prior(source: Any, job: Job) -> Exam:
    """From a result folder or its result.json, or from a scan, which is then measured."""
    path = Path(source) if isinstance(source, str | Path) else None
    name, origin = str(path or "prior"), Source()
    if isinstance(source, Result):
        content, table = source.to_dict(), source.tables.get("profile")
    elif path and (path.suffix == ".json" or (path / "result.json").exists()):
        content = io.read_result(path)
        file = (path if path.is_dir() else path.parent) / "profile.csv"
        table = None if content["status"] == "failed" or content["plugin"] != "aorta" else io.read_table(file)
    else:
        earlier = job.with_inputs(input=source).with_settings(date=None, export=(), trust_shape=False)
        case = earlier.read()
        result, origin = earlier.compute(case), case.inputs["input"].source
        content, table = result.to_dict(), result.tables.get("profile")
    if table is None:
        cause = content["flags"][0]["message"] if content["flags"] else f"it is a {content['plugin']} result"
        raise InputError(f"{name}: it has no aorta profile to compare with: {cause}")
    try:
        return Exam.of(content, table, name=name, source=origin)
    except (KeyError, ValueError) as error:
        raise InputError(f"{name}: its profile.csv is not as medengine wrote it ({error})") from error


def clock(date: datetime.date | None, source: Source) -> int | None:
    """The scan's day, for a later `prior=`, shifted by an amount that is drawn from the patient ID."""
    date = date or source.date
    return (date.toordinal() + _shift(source.patient_id)) % CLOCK_DAYS if date and source.patient_id else None


def _shift(patient_id: str) -> int:
    return int.from_bytes(hashlib.sha256(patient_id.encode()).digest())


def add_growth(
    result: Result, prior: Exam, settings: AortaSettings, source: Source, model: str | None
) -> Array | None:
    """Add growth to the result, and return the prior diameter at each row of its profile."""
    now = Exam.of(result.to_dict(), result.tables["profile"])
    years = _interval_years(result, prior, settings, source)
    if prior.content["status"] != "ok":
        result.flags.append(Flag("prior_review", "the prior result needs review, so the growth does too"))
    if model and prior.model not in (None, model):
        message = "the prior was drawn by another model, whose edge may differ; measure that scan again"
        result.flags.append(Flag("prior_model", message))
    aligned = _aligned(now, prior)
    ours, theirs = now.content["measurements"], prior.content["measurements"]
    growth: dict[str, Any] = {"interval_years": years, "positions": {}, "segments": {}}
    for name in POSITIONS:
        position, before = ours["positions"][name], _diameter(theirs["positions"].get(name))
        if position and name not in (*SELF_ALIGNED, "abdominal"):
            row = curves.nearest(now.points_mm, np.array(position["point_mm"]))
            before = np.nan if aligned is None else aligned[row]
        growth["positions"][name] = _change(_diameter(position), before, years, settings.thresholds)
    for name in SEGMENTS:
        after, before = _diameter(ours["segments"][name]), _diameter(theirs["segments"][name])
        rows = np.asarray(result.tables["profile"]["segment"]) == name
        if aligned is not None and np.isfinite(after + before):
            # Over the stretch that both scans cover, so that a boundary that moved is not taken for growth.
            both = rows & np.isfinite(aligned)
            after, before = (
                (now.diameters_mm[both].max(), aligned[both].max()) if both.any() else (np.nan,) * 2
            )
        growth["segments"][name] = _change(after, before, years, settings.thresholds)
    result.measurements["growth"] = growth
    result.findings += _findings(growth, years, settings.thresholds)
    result.provenance["prior"] = prior.content.get("provenance", {}).get("inputs", {})
    return aligned


def _diameter(values: dict[str, Any] | None) -> float:
    return float((values or {}).get("max_diameter_mm") or np.nan)


def _interval_years(result: Result, prior: Exam, settings: AortaSettings, source: Source) -> float | Missing:
    date, earlier = settings.date or source.date, settings.prior_date or prior.source.date
    stamp = prior.content.get("provenance", {}).get("clock")
    strangers = Flag(
        "prior_patient", "the prior scan has another patient ID: check that it is this patient's"
    )
    if source.patient_id and prior.source.patient_id not in (None, source.patient_id):
        result.flags.append(strangers)
    if date is None:
        return Missing("this scan's date is not known; give date=")
    if earlier:
        days = (date - earlier).days
    elif stamp is not None and source.patient_id:
        days = (date.toordinal() + _shift(source.patient_id) - stamp + CLOCK_DAYS // 2) % CLOCK_DAYS
        days -= CLOCK_DAYS // 2
        if abs(days) > LONGEST_INTERVAL_YEARS * YEAR_DAYS:
            result.flags.append(strangers)
            return Missing("the prior scan has another patient ID; give prior_date=")
    else:
        return Missing("the prior scan's date is not known; give prior_date=")
    if days < 0:
        raise InputError(f"{prior.name}: the prior scan is {-days} days later than this one")
    return round(days / YEAR_DAYS, 3) if days else Missing("both scans are of the same day")


def _aligned(now: Exam, prior: Exam) -> Array | None:
    """Stretched evenly between shared landmarks, and millimetre for millimetre beyond them."""
    ours, theirs = now.anchors(), prior.anchors()
    shared = [name for name in ours if name in theirs]
    # An estimated landmark may be a centimetre from a seen one, so the two kinds are not matched.
    alike = [name for name in shared if ours[name][1].startswith("est") == theirs[name][1].startswith("est")]
    if not alike:
        return None
    rows = np.arange(len(now.points_mm))
    shifts = np.interp(
        rows, [ours[name][0] for name in alike], [theirs[name][0] - ours[name][0] for name in alike]
    )
    old_rows = np.arange(len(prior.points_mm))
    # An end may fall a little short in one scan; further out there is nothing to compare with.
    covered = (rows + shifts > -3) & (rows + shifts < old_rows[-1] + 5)
    return np.where(covered, np.interp(rows + shifts, old_rows, prior.diameters_mm), np.nan)


def _change(
    after: float, before: float, years: float | Missing, limits: Thresholds
) -> dict[str, Any] | Missing:
    if not np.isfinite(after + before):
        return Missing(f"it was not measured in {'this' if np.isnan(after) else 'the prior'} scan")
    change = round(float(after - before), 3)
    return {
        "prior_diameter_mm": round(float(before), 3),
        "change_mm": change,
        "mm_per_year": years if isinstance(years, Missing) else round(change / years, 3),
        "within_noise": abs(change) < limits.noise_mm,
    }


def _findings(growth: dict[str, Any], years: float | Missing, limits: Thresholds) -> list[Finding]:
    """One per segment: its largest change, of its maximum or at one of its positions."""
    places = dict(zip(SEGMENTS, (POSITIONS[:3], POSITIONS[3:5], POSITIONS[5:8]), strict=True))
    found = []
    for segment, names in places.items():
        changes = {"its widest": growth["segments"][segment]}
        changes |= {name.replace("_", " "): growth["positions"][name] for name in names}
        known = {name: one["change_mm"] for name, one in changes.items() if isinstance(one, dict)}
        if not known or (change := max(known.values())) < limits.noise_mm or change <= 0:
            continue
        text = f"{segment} +{change:.1f} mm at {max(known, key=known.__getitem__)}"
        rapid = False
        if not isinstance(years, Missing):
            text += f" in {years:.2f} years"
            rate = limits.rapid_mm_per_year if years >= 1.95 else limits.rapid_mm_in_a_year
            rapid = change >= rate * (1 if years < 1.05 else years)
        found.append(
            Finding(
                "rapid_growth" if rapid else "growth",
                segment,
                f"{'Rapid growth' if rapid else 'Growth'}: {text}",
            )
        )
    return found
