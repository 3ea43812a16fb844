"""One study from end to end: gland, alignment, lesions, measurements."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from medengine import Array, Case, CaseFailed, Flag, Grid, Image, Labels, Missing, Result, Segmentation, ops
from medengine.learning import on_grid
from medengine_prostate import checks, findings, pages
from medengine_prostate.alignment import MIN_DICE, Alignment, align
from medengine_prostate.names import CLASSES, LABELS, SEQUENCES
from medengine_prostate.preprocessing import (
    WINDOW_MM,
    as_labels,
    centroid_mm,
    surroundings,
    window,
)

# Shares of the gland that ADC and DWI must cover: to be used at all, and to pass without remark.
MIN_COVERAGE = 0.25
FULL_COVERAGE = 0.97


def examine(case: Case) -> Result:
    scans = {name: case.inputs[name] for name in SEQUENCES if name in case.inputs}
    checks.check_images(scans)
    t2, whole_gland = scans["t2"], _gland(case)
    result = Result(flags=checks.check_roles(scans, whole_gland))
    volume = checks.gland_volume_ml(whole_gland, result.flags)
    box = surroundings(whole_gland)
    gland = whole_gland[box]
    aligned = _aligned(case, t2[box], gland, result)
    images = {"t2": t2[box]} | {name: one.image for name, one in aligned.items()}
    covered = _covered(gland, aligned, result)
    found = find_lesions(case, images, gland, covered)
    complete = all(flag.code != "partly_covered" for flag in result.flags)
    result.measurements = {
        "volume_ml": volume,
        "psa_density_ng_ml2": _psa_density(case.settings.psa, volume),
        **findings.measure(found, images.get("adc"), _unscored(case), complete=complete),
        "alignment": {name: one.record() for name, one in aligned.items()},
    }
    measured = case.measure("measurement", found, **images)
    result.measurements |= {case.methods["measurement"].name: measured.values} if measured.values else {}
    result.tables |= {**findings.table(result.measurements["lesions"]), **measured.tables}
    result.findings = findings.notable(result.measurements["lesions"])
    result.summary = findings.summary(result.measurements, case.inputs.get("truth"))
    result.images |= {f"{name}_aligned": one.image for name, one in aligned.items()}
    result.images |= {name: _on_whole(image, box, t2.grid) for name, image in findings.maps(found).items()}
    result.settle()
    return replace(result, report=functools.partial(pages.sections, result, images, found))


def _gland(case: Case) -> Labels:
    """On the grid of T2."""
    t2 = case.inputs["t2"]
    if given := case.inputs.get("gland"):
        gland, fault = as_labels(given), "the mask that was given as gland= is empty"
    else:
        gland = as_labels(case.segment("gland_segmentation", t2=t2).labels.select("gland"))
        fault = "no gland was found near the middle of T2; if there is one, give its mask as gland="
    if not (gland := on_grid(gland, t2.grid)).array.any():
        raise CaseFailed("no_gland", fault)
    return gland


def _aligned(case: Case, t2: Image, gland: Labels, result: Result) -> dict[str, Alignment]:
    centre, needs = centroid_mm(gland), set(case.methods["gland_segmentation"].needs_images)
    images = {
        name: window(case.inputs[name], centre, WINDOW_MM) for name in SEQUENCES[1:] if name in case.inputs
    }
    # A method that knows only T2 leaves the other sequences to their headers.
    glands = {
        name: as_labels(case.segment("gland_segmentation", **{name: image}).labels.select("gland"))
        for name, image in images.items()
        if case.settings.align == "auto" and needs <= {name}
    }
    result.images |= {f"{name}_gland": on_grid(one, case.inputs[name].grid) for name, one in glands.items()}
    # A gland that a check has flagged is no shape to register to.
    doubtful = any(flag.code in ("gland_cut", "implausible_volume") for flag in result.flags)
    with case.timed("alignment"):
        aligned = align(case, t2, gland, images, {} if doubtful else glands)
    for name, one in aligned.items():
        if one.dice is not None and one.dice < MIN_DICE:
            message = (
                f"the glands on T2 and {name.upper()} differ (Dice {one.dice:.2f}); check their alignment"
            )
            result.flags.append(Flag("glands_differ", message))
    return aligned


def _covered(gland: Labels, aligned: Mapping[str, Alignment], result: Result) -> Array:
    covered = np.ones(gland.grid.shape, bool)
    for name, one in aligned.items():
        share = float(one.covered[gland.array > 0].mean())
        message = f"{name.upper()} covers only {share:.0%} of the gland"
        if share < MIN_COVERAGE:
            raise CaseFailed("not_covered", message)
        result.flags += [Flag("partly_covered", message)] if share < FULL_COVERAGE else []
        covered &= one.covered
    return covered


def find_lesions(case: Case, images: Mapping[str, Image], gland: Labels, covered: Array) -> Segmentation:
    """The gland with its lesions, on its own grid. The labels name only the classes that can be scored."""
    found = case.segment("lesion_segmentation", **images, gland=gland)
    drawn, array = on_grid(found.labels, gland.grid), gland.array.copy()
    scored = [name for name in CLASSES if name in drawn.names]
    for name in scored:
        array[drawn.select(name).array & (gland.array > 0) & covered] = LABELS[name]
    maps = {
        name: Image(np.where(covered, ops.resample(image, gland.grid).array.clip(0, 1), np.nan), gland.grid)
        for name, image in found.probabilities.items()
        if name in scored
    }
    return Segmentation(Labels(array, gland.grid, {name: LABELS[name] for name in ("gland", *scored)}), maps)


def _unscored(case: Case) -> Missing:
    reasons = [flag.message for flag in case.flags if flag.code == "lesions_not_scored"]
    return Missing(reasons[0] if reasons else "untrained: the model had no examples of this class")


def _psa_density(psa: float | None, volume_ml: float | Missing) -> float | Missing:
    if psa is None:
        return Missing("give psa= in ng/ml")
    return volume_ml if isinstance(volume_ml, Missing) else psa / volume_ml


def _on_whole(image: Image, box: tuple[slice, ...], grid: Grid) -> Image:
    array = np.zeros(grid.shape, image.array.dtype)
    array[box] = image.array
    return replace(image, array=array, grid=grid)
