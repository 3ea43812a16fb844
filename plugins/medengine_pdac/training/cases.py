"""A labelled case as the arrays that training keeps on disk, and what the cases together tell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage

from medengine import Array, Case, CaseFailed, Image, InputError, learning, ops
from medengine_pdac.names import CLASSES, LABELS
from medengine_pdac.phases import align
from medengine_pdac.preprocessing import clipped, shared_grid
from medengine_pdac.verdict import gland_ml

MOST_CENTRES = 2000
LARGEST_GLAND_ML = 1000
WIDEST_USUAL_DUCT_MM = 10


def prepare(case: Case, spacing_mm: float, *, both_phases: bool) -> dict[str, Array]:
    """The registration runs here, so the cache keeps its result for every variant and fold."""
    venous, truth = case.inputs["venous"], case.inputs["labels"]
    images = align(case).images if both_phases else {"venous": venous}
    grid = shared_grid(images.values(), spacing_mm)
    labels = learning.on_grid(truth, grid).array
    counts = np.bincount(labels.ravel(), minlength=CLASSES)
    if (millilitres := gland_ml(truth)) > LARGEST_GLAND_ML:
        raise CaseFailed(
            "no_pancreas", f"{truth.source.name}: marks {millilitres:.0f} ml, too much for a pancreas"
        )
    arrays: dict[str, Array] = {
        phase: clipped(image, grid, case.runtime).round().astype(np.int16) for phase, image in images.items()
    }
    hu = arrays["venous"].ravel()[::7].astype(float)
    for name, value in LABELS.items():
        arrays[f"{name}_centres"] = np.argwhere(labels == value)[:: counts[value] // MOST_CENTRES + 1]
    return arrays | {
        "labels": labels,
        "counts": counts,
        "moments": np.array([hu.mean(), np.square(hu).mean()]),
        "duct_mm": np.array(_thickness_mm(Image(labels == LABELS["duct"], grid))),
    }


def _thickness_mm(mask: Image) -> float:
    if not (pieces := ops.components(mask)):
        return 0.0
    depth = ndimage.distance_transform_edt(np.pad(pieces[0].mask.array, 1)).max()
    return float((2 * depth - 1) * mask.grid.spacing_mm[0])


def trained_labels(cases: Sequence[learning.Prepared]) -> dict[str, int]:
    """Those of which the cases hold an example."""
    counts = np.sum([case["counts"] for case in cases], axis=0)
    labels = {name: value for name, value in LABELS.items() if counts[value]}
    if "pancreas" not in labels:
        raise InputError("none of the training cases has a pancreas in its labels")
    if "duct" in labels and "tumour" not in labels:
        thickness_mm = np.median([case["duct_mm"] for case in cases if case["duct_mm"]])
        if thickness_mm > WIDEST_USUAL_DUCT_MM:
            raise InputError(
                f"label 2 is the duct, but in these cases it is {thickness_mm:.0f} mm thick; if it is the "
                "Decathlon's cancer, give the folder with its dataset.json as cases=, or make it 3"
            )
    return labels


def intensities(cases: Sequence[learning.Prepared]) -> Mapping[str, float]:
    mean, square = np.mean([case["moments"] for case in cases], axis=0)
    return {"mean_hu": round(mean, 2), "sd_hu": round(max(square - mean**2, 1) ** 0.5, 2)}
