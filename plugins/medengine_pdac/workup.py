"""One case, from its phases to the result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from medengine import (
    Case,
    Finding,
    Flag,
    Grid,
    Image,
    Labels,
    Missing,
    Result,
    Segmentation,
    UsageError,
    learning,
    ops,
)
from medengine_pdac import checks, report
from medengine_pdac.names import LABELS, MEMBERS
from medengine_pdac.phases import Phases, align
from medengine_pdac.segmenter import Votes
from medengine_pdac.verdict import LEAST_SCORE, UNTRAINED, Verdict, gland_ml, judge, score

LEAST_GLAND_ML = 5
SPECK_ML = 1
STRAY_SHARE = 0.2
CUT = "part of the pancreas lies outside a phase"


@dataclass
class PdacResult(Result):
    segmentation: Segmentation | None = field(default=None, repr=False)
    """On the method's own grid, where the verdict is reached."""


def work_up(case: Case) -> Result:
    learning.refuse_demo_models(case, "pdac")
    needs = case.methods["segmentation"].needs_images
    if "arterial" not in case.inputs and not set(needs) <= {"venous"}:
        raise UsageError("this model needs arterial= too, or input= (a DICOM study with both phases)")
    venous = case.inputs["venous"]
    phases = align(case) if "arterial" in case.inputs else Phases({"venous": venous})
    found = case.segment("segmentation", **phases.images)
    speck_voxels = int(SPECK_ML * 1000 / found.labels.grid.voxel_volume_mm3)
    pieces = ops.components(found.labels.select(*LABELS), min_voxels=speck_voxels)
    if not pieces or pieces[0].volume_ml < LEAST_GLAND_ML:
        failure = Flag("no_pancreas", "no pancreas was found in the part of the body that the phases share")
        return PdacResult(flags=[failure, *phases.flags], failed=True, segmentation=found)
    with case.timed("lesions"):
        members = _members(found)
        verdicts = {name: own for name, member in members.items() if (own := judge(member))}
        result = _describe(found, pieces, phases, needs, verdicts)
        result.images.update(_images(found, venous.grid))
    measured = case.measure("measurement", found, ct=venous)
    result.measurements = {**result.measurements, **measured.values, **result.measurements}
    result.tables.update(measured.tables)
    result.settle()
    result.summary = report.summary(result.measurements, case.inputs.get("truth"))
    result.report = partial(
        report.sections, phases.images, found.labels, members, pieces[0], result.measurements
    )
    return result


def _members(found: Segmentation) -> Mapping[str, Segmentation]:
    variants = found.variants if isinstance(found, Votes) else {}
    return {name: variants[name] for name in MEMBERS} if "ensemble" in variants else {}


def _describe(
    found: Segmentation,
    pieces: list[ops.Component],
    phases: Phases,
    needs: tuple[str, ...],
    members: Mapping[str, Verdict],
) -> PdacResult:
    def is_cut(piece: ops.Component) -> bool:
        return checks.cut_off(piece, found.labels.grid, phases, needs)

    # A stray mark at the scan's edge does not mean that the pancreas is cut.
    cut = any(is_cut(piece) for piece in pieces if piece.voxels >= STRAY_SHARE * pieces[0].voxels)
    volume_ml = gland_ml(found.labels)
    moved_mm, verdict = checks.motion_mm(pieces[0], phases), judge(found)
    flags = [*phases.flags, *checks.gland_flags(pieces[0], volume_ml, cut), *checks.motion_flags(moved_mm)]
    values: dict[str, Any] = dict.fromkeys(
        ("positive", "case_score", "lesions"), Missing(UNTRAINED.format("tumour"))
    )
    findings: list[Finding] = []
    if verdict:
        unknown = {"volume_ml": Missing(CUT), "max_diameter_mm": Missing(CUT)}
        lesions = [
            tumour.lesion("tumour", score(found, tumour)) | (unknown if is_cut(tumour) else {})
            for tumour in verdict.tumours
        ]
        values |= {"positive": verdict.positive, "case_score": verdict.score, "lesions": lesions}
        if cut and not verdict.positive:
            values |= dict.fromkeys(("positive", "case_score"), Missing(f"no tumour was drawn, but {CUT}"))
        flags += checks.tumour_flags(found.labels, verdict, members)
        findings += _findings(lesions)
    values["volume_ml"] = Missing(CUT) if cut else volume_ml
    values["motion_mm"] = Missing("there is one phase") if moved_mm is None else moved_mm
    if members:
        values["members"] = {
            name: {"positive": own.positive, "case_score": own.score} for name, own in members.items()
        }
    return PdacResult(measurements=values, flags=flags, findings=findings, segmentation=found)


def _findings(lesions: list[dict[str, Any]]) -> Iterator[Finding]:
    for lesion in lesions:
        diameter = lesion["max_diameter_mm"]
        size = "at the scan's edge" if isinstance(diameter, Missing) else f"of {diameter:.0f} mm"
        yield Finding("tumour", "pancreas", f"the model drew a tumour {size}")


def _images(found: Segmentation, grid: Grid) -> Iterator[tuple[str, Image]]:
    yield "mask", ops.resample(renumbered(found.labels), grid)
    if (tumour := found.probabilities.get("tumour")) is not None:
        image = ops.resample(tumour, grid)
        # Noise near zero would make the file a hundred times larger.
        image.array[image.array < LEAST_SCORE] = 0
        yield "tumour_probability", image


def renumbered(labels: Labels) -> Labels:
    """With this plugin's values, whichever the segmentation method uses."""
    names = {name: value for name, value in LABELS.items() if name in labels.names}
    array = np.zeros(labels.grid.shape, np.uint8)
    for name, value in names.items():
        array[labels.array == labels.names[name]] = value
    return replace(labels, array=array, names=names)
