"""One case's scores: gland Dice for each sequence, pixels for the AUC, and lesions matched with the truth."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from medengine import Array, Case, Image, Labels, Result, learning, ops
from medengine_prostate.names import CLASSES, SEQUENCES
from medengine_prostate.preprocessing import as_labels, surroundings
from medengine_prostate.segmenters import PatchNetworks
from medengine_prostate.study import find_lesions
from medengine_prostate.training.grades import lesion_classes

# PI-CAI's rule for a hit.
MIN_OVERLAP = 0.1
# Thinning one side of an ROC curve evenly leaves its area alone, and lets a large cohort fit in memory.
NEGATIVE_STRIDE = 13

# By class, the scores of its own pixels and of the gland's others.
Pixels = dict[str, tuple[Array, Array]]


def score(trial: learning.Trial, *, compare: bool) -> dict[str, Any]:
    result, grid = trial.result, trial.images["t2"].grid
    row: dict[str, Any] = {}
    for name in SEQUENCES:
        row |= _gland_scores(trial, name) if name in trial.images else {}
    gland = learning.on_grid(trial.truth["gland"], grid).array > 0
    if gland.any() and (volume_ml := result.measurements.get("volume_ml")):
        row["volume_error_percent"] = 100 * abs(1000 * volume_ml / grid.voxel_volume_mm3 / gland.sum() - 1)
    if "lesions" not in trial.truth:
        return row
    truth = learning.on_grid(lesion_classes(trial.truth["lesions"]), grid)
    maps = _maps(trial, result)
    row["_pixels"] = _pixels(maps, truth, gland)
    row |= {f"{name}_pixel_auc": pixel_auc([pair]) for name, pair in row["_pixels"].items()}
    row["_true_lesions"] = {name: len(ops.components(truth.select(name))) for name in CLASSES}
    mask = result.images.get("mask")
    row["_matches"] = {
        name: match(mask.select(name) if isinstance(mask, Labels) else maps[name], truth.select(name))
        for name in maps
    }
    if "aggressive" in maps:
        row["_detections"] = match(
            result.images.get("detection_map", maps["aggressive"]), truth.select("aggressive")
        )
        row["case_score"] = 0.0 if result.failed else result.measurements["case_score"]
        row["has_aggressive"] = bool(row["_true_lesions"]["aggressive"])
    if compare:
        row["_variants"] = {key: _pixels(other, truth, gland) for key, other in _variants(trial)}
    return row


def _gland_scores(trial: learning.Trial, name: str) -> dict[str, float | None]:
    """On the sequence's own grid. Without a mask of its own, the truth is T2's, placed by the headers."""
    drawn = trial.result.images.get("mask" if name == "t2" else f"{name}_gland")
    if drawn is None and not trial.result.failed:
        return {}
    grid = trial.images[name].upright().grid
    truth = (
        learning.on_grid(as_labels(trial.truth.get(f"{name}_gland", trial.truth["gland"])), grid).array > 0
    )
    found = learning.on_grid(as_labels(drawn), grid).array > 0 if drawn else np.zeros_like(truth)
    if not (slices := np.flatnonzero(truth.any(axis=(1, 2)))).size:
        return {}
    middle = (slices[0] + slices[-1]) // 2
    return {
        f"{name}_mid_dice": learning.dice(found[middle], truth[middle]),
        f"{name}_dice": learning.dice(found, truth),
    }


def _maps(trial: learning.Trial, result: Result, sequences: str | None = None) -> dict[str, Image]:
    """A case that failed has missed all that the model could have found."""
    if not result.failed:
        return {name: result.images[name] for name in CLASSES if name in result.images}
    method, grid = trial.job().methods["lesion_segmentation"], trial.images["t2"].grid
    names = list(CLASSES)
    if isinstance(method, PatchNetworks):
        used = sequences or method.sequences
        names = method.notes.classes.get(used, []) if set(used.split("+")) <= trial.images.keys() else []
    return dict.fromkeys(names, Image(np.zeros(grid.shape, np.float32), grid))


def _variants(trial: learning.Trial) -> Iterator[tuple[tuple[str, str, str], Mapping[str, Image]]]:
    """By sequences, patch size and alignment, the maps of the model's other networks."""
    job = trial.job()
    if not isinstance(method := job.methods["lesion_segmentation"], PatchNetworks):
        return
    sizes, align = method.notes.patch_pixels, dict(job.settings)["align"]
    for sequences, classes in method.notes.classes.items():
        if classes and set(sequences.split("+")) <= trial.images.keys():
            for size in [*sizes, None] if len(sizes) > 1 else sizes:
                yield (sequences, str(size or "mean"), align), _rerun(trial, sequences, size)
    if len(trial.images) > 1 and align != "headers":
        patch = "mean" if len(method.sizes) > 1 else str(method.sizes[0])
        yield (method.sequences, patch, "headers"), _maps(trial, trial.run(align="headers"))


def _rerun(trial: learning.Trial, sequences: str, size: int | None) -> Mapping[str, Image]:
    """Only the last stage, on the result's own gland and aligned sequences."""
    if trial.result.failed:
        return _maps(trial, trial.result, sequences)
    job = trial.job(**{"lesion_segmentation.sequences": sequences, "lesion_segmentation.patch_pixels": size})
    made = trial.result.images
    gland = as_labels(made["mask"])
    box = surroundings(gland)
    images = {name: made.get(f"{name}_aligned") or trial.images[name][box] for name in trial.images}
    covered = np.ones(gland[box].grid.shape, bool)
    for name in made.keys() & CLASSES:
        covered &= np.isfinite(made[name].array[box])
    case = Case({}, job.settings, job.runtime, job.methods)
    return find_lesions(case, images, gland[box], covered).probabilities


def _pixels(maps: Mapping[str, Image], truth: Labels, gland: Array) -> Pixels:
    """Inside the true gland, so that what the found one misses counts against it."""
    pixels = {}
    for name, image in maps.items():
        scores = np.nan_to_num(ops.resample(image, truth.grid).array[gland])
        positive = truth.select(name).array[gland]
        pixels[name] = scores[positive], scores[~positive][::NEGATIVE_STRIDE].copy()
    return pixels


def pixel_auc(cases: list[tuple[Array, Array]]) -> float | None:
    """One class against the rest, over the pixels of all the cases together."""
    positives, negatives = (np.concatenate(side) for side in zip(*cases, strict=True))
    return learning.auroc(
        np.r_[positives, negatives], np.arange(len(positives) + len(negatives)) < len(positives)
    )


def match(found: Image, truth: Image) -> list[tuple[bool, float]]:
    """Whether each candidate hit, with its value. A lesion that none hit is a hit of value 0.

    A second candidate on a lesion that is already hit counts neither way, as in PI-CAI.
    """
    candidates, lesions = ops.components(found), ops.components(truth)
    numbers = np.zeros(truth.grid.shape, np.int32)
    for number, lesion in enumerate(lesions, start=1):
        numbers[lesion.box][lesion.mask.array] = number
    overlap = np.zeros((len(candidates), len(lesions)))
    for row, piece in zip(overlap, candidates, strict=True):
        shared = np.bincount(piece.values(Image(numbers, truth.grid)), minlength=len(lesions) + 1)[1:]
        row[:] = shared / (piece.voxels + np.array([lesion.voxels for lesion in lesions]) - shared)
    enough = overlap >= MIN_OVERLAP
    pairs = zip(*linear_sum_assignment(enough * (1 + overlap), maximize=True), strict=True)
    values = [float(piece.values(found).max()) for piece in candidates]
    hits = [(True, values[candidate]) for candidate, lesion in pairs if enough[candidate, lesion]]
    false = [(False, value) for value, row in zip(values, enough, strict=True) if not row.any()]
    return hits + [(True, 0.0)] * (len(lesions) - len(hits)) + false
