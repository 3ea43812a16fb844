"""What is kept of a training case."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from medengine import Array, CaseFailed, Grid, Image, learning, ops
from medengine_prostate import checks
from medengine_prostate.names import SEQUENCES
from medengine_prostate.preprocessing import (
    WINDOW_MM,
    Preprocessing,
    as_labels,
    centroid_mm,
    surroundings,
    window,
)
from medengine_prostate.training.grades import lesion_classes


def prepare(inputs: Mapping[str, Any], preprocessing: Preprocessing) -> dict[str, Array]:
    """Each sequence's view and target for its gland network. With lesions, the patches' sources too."""
    images = {name: inputs[name] for name in SEQUENCES if name in inputs}
    checks.check_images(images)
    gland = as_labels(learning.on_grid(inputs["gland"], images["t2"].grid))
    if not gland.array.any():
        raise CaseFailed("no_gland", f"{gland.source.name}: the gland's mask is empty")
    checks.check_roles(images, gland)
    centre, arrays = centroid_mm(gland), {}
    for name, image in images.items():
        view, drawn = preprocessing.gland_view(image, centre), inputs.get(f"{name}_gland", gland)
        # Slices beyond those that were labelled are left out.
        target = ops.resample(Image(drawn.array > 0, drawn.grid), view.grid, fill=-1, antialias=True).array
        known = np.flatnonzero(target[:, target.shape[1] // 2, target.shape[2] // 2] >= 0)
        if not target[known].max(initial=0) > 0:
            raise CaseFailed("no_overlap", f"{image.source.name}: does not cover the gland's mask")
        kept = slice(known[0], known[-1] + 1)
        arrays[f"{name}_view"] = view.array[kept].astype(np.float16)
        arrays[f"{name}_target"] = target[kept].clip(0, 1).astype(np.float16)
    if "lesions" not in inputs:
        return arrays
    box, grid = surroundings(gland), preprocessing.patch_grid(gland)
    parts = {name: window(image, centre, WINDOW_MM) for name, image in images.items()}
    for name, part in (parts | {"t2": images["t2"][box], "gland": gland[box]}).items():
        arrays |= {name: part.array, f"{name}_affine": part.grid.affine}
    classes = ops.resample(lesion_classes(inputs["lesions"]), grid).array
    counts = np.bincount(classes.ravel(), minlength=3)
    return arrays | {"classes": classes, "inside": ops.resample(gland, grid).array, "counts": counts}


def image_of(case: learning.Prepared, name: str) -> Image:
    return Image(case[name], Grid(case[name].shape, case[f"{name}_affine"]))
