"""One case from inputs to result: segment, trace, sweep, place landmarks, check, and work up."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from medengine import (
    Array,
    Case,
    CaseFailed,
    Finding,
    Flag,
    Image,
    Labels,
    Missing,
    PluginError,
    Result,
    Segmentation,
    Source,
)
from medengine_aorta import checks, corrections, growth
from medengine_aorta.anatomy import BRANCHES, LANDMARKS
from medengine_aorta.chest import find_lungs
from medengine_aorta.course import trace
from medengine_aorta.density import densities
from medengine_aorta.findings import findings, indexes
from medengine_aorta.landmarks import Evidence, find_landmarks
from medengine_aorta.masks import thoracic_mask
from medengine_aorta.summary import summary
from medengine_aorta.sweep import Sweep
from medengine_aorta.workup import Workup


@dataclass(frozen=True)
class Survey:
    """What the report and the exports draw on."""

    case: Case
    result: Result
    workup: Workup
    prior_diameters_mm: Array | None
    """At each row of the thoracic profile."""
    flagged_rows: Mapping[Flag, Array]
    finding_rows: Mapping[Finding, int]


def survey(case: Case) -> Survey:
    ct, mask = case.inputs.get("input"), case.inputs.get("mask")
    scan: Image = ct or case.inputs["mask"]
    lungs: Labels | None
    if mask is None:
        with case.timed("chest"):
            lungs = find_lungs(scan)
        found = case.segment("segmentation", ct=scan, lungs=lungs)
    else:
        found, lungs = Segmentation(mask), _lungs_if_any(ct)
    probability = found.probabilities.get("aorta")
    aorta = probability or found.labels.select("aorta")
    with case.timed("centreline"):
        course = trace(aorta, found.labels.select(*BRANCHES), case.runtime.threads)
    with case.timed("sweep"):
        profile = Sweep.along(course.surface, course.line, case.runtime)
    with case.timed("workup"):
        fixes = case.inputs.get("landmarks") or corrections.Corrections()
        marks = find_landmarks(Evidence(course, profile, found.labels, fixes, ct, lungs))
        workup = Workup(course, profile, marks, np.full(len(profile), "", object))
        _require_thoracic(workup, scan_is_searched=mask is None)
        thoracic = thoracic_mask(aorta if mask else course.vessel, workup, scan.grid, case.runtime)
    result = Result(images={"mask": thoracic}, flags=list(marks.flags))
    workup = _with_chosen_measurement(case, workup, result)
    with case.timed("workup"):
        workup, flags = checks.checked(workup, ct, probability, case.settings.trust_shape)
        result.flags += [*flags, *checks.input_flags(workup, scan, given_mask=mask is not None)]
        finding_rows = dict(findings(workup, case.settings.thresholds))
        result.findings += finding_rows
        prior = _fill(result, workup, case)
    # The exports say whether the result needs review, so they must know of the methods' flags too.
    result.flags += case.flags
    return Survey(case, result, workup, prior, flags, finding_rows)


def _lungs_if_any(ct: Image | None) -> Labels | None:
    """A given mask is measured even where its CT shows no lungs."""
    try:
        return find_lungs(ct) if ct else None
    except CaseFailed:
        return None


def _require_thoracic(workup: Workup, scan_is_searched: bool) -> None:
    """The top of an abdominal scan, or a neck's lowest slices, hold too little to call a thoracic aorta."""
    measured_mm = int(workup.thoracic.measured.sum())
    if measured_mm < (20 if workup.course.apex or not scan_is_searched else 100):
        raise CaseFailed(
            "no_aorta", f"too little thoracic aorta to measure: {measured_mm} mm of vessel, and no arch"
        )


def _with_chosen_measurement(case: Case, workup: Workup, result: Result) -> Workup:
    """Another method's values go beside the sweep's. Its sections, if it takes any, replace ours."""
    method, course, ct = case.methods["measurement"], workup.course, case.inputs.get("input")
    if type(method) is Sweep:
        # The landmarks needed the sweep already.
        case.seconds["measurement"] = case.seconds.pop("sweep")
        return workup
    segmentation = Segmentation(result.images["mask"], centrelines={"aorta": course.line})  # type: ignore[arg-type]
    measured = case.measure("measurement", segmentation, **({"ct": ct} if ct else {}))
    if measured.values:
        result.measurements[method.name] = measured.values
    result.tables |= measured.tables
    if measured.profile is None:
        return workup
    if len(measured.profile) != len(workup.profile):
        raise PluginError(
            f"measurement {method.name!r} must return a section for each point of the centreline"
        )
    return replace(workup, profile=measured.profile)


def _fill(result: Result, workup: Workup, case: Case) -> Array | None:
    settings, ct = case.settings, case.inputs.get("input")
    source: Source = (ct or case.inputs["mask"]).source
    values = workup.measurements()
    density, calcium = densities(workup, ct, case.runtime.threads)
    for name, volume in calcium.items():
        values["segments"][name]["calcium_volume_mm3"] = volume
    height_m = settings.height_cm / 100 if settings.height_cm else source.height_m
    body = indexes(workup, height_m, settings.weight_kg or source.weight_kg, settings.thresholds)
    result.measurements = values | density | {"indexes": body} | result.measurements
    marks = workup.marks
    for name in dict.fromkeys([*LANDMARKS, *marks.found]):
        mark = marks.found.get(name)
        result.landmarks[name] = (
            {"point_mm": mark.point_mm.round(3), "method": mark.method}
            if mark
            else Missing(marks.missing[name])
        )
    result.tables["profile"] = workup.table()
    if marks.found:
        result.files[corrections.FILE] = functools.partial(corrections.write_corrections, marks.found)
    result.provenance |= {"edge": _edge(case), "clock": growth.clock(settings.date, source)}
    result.settle()
    prior = None
    if "prior" in case.inputs:
        model = (
            None if "mask" in case.inputs else case.methods["segmentation"].provenance().get("model_sha256")
        )
        prior = growth.add_growth(result, case.inputs["prior"], settings, source, model)
    result.settle()
    result.summary = summary(result, case.inputs.get("truth"))
    return prior


def _edge(case: Case) -> str:
    if "mask" in case.inputs:
        return "Diameters follow the edge of the given mask."
    method = case.methods["segmentation"]
    return str(method.provenance().get("edge", f"Diameters follow the edge that {method.name} draws."))
