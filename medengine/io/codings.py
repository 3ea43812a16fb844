"""Telling which number is which structure in a mask that has no names."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from medengine.errors import InputError
from medengine.image import Image, Labels
from medengine.io.files import listed
from medengine.io.structures import Structures
from medengine.io.volume import noted

ROUNDING = 0.01
MAX_LABEL = 2**31 - 1
NEAR_MM = 20.0
SCAN_LEVELS = 32


def from_numbers(mask: Image, structures: Structures, label: str | None) -> Labels:
    array = np.zeros(mask.grid.shape, np.uint8)
    box = mask.nonzero_box()
    if box is None:
        return Labels(array, mask.grid, {structures.main: 1}, source=mask.source)
    part = _whole_numbers(mask[box])
    counts = _count_values(part)
    meaning = _meaning(part, counts, structures, label) if counts else {}
    for value, name in meaning.items():
        array[box][part.array == value] = structures.value_of(name)
    names = {name: structures.value_of(name) for name in structures.names if name in meaning.values()}
    main = "+".join(str(value) for value, name in meaning.items() if name == structures.main)
    source = noted(part.source, choices={"label": main} if len(counts) > 1 else None)
    return Labels(array, mask.grid, {structures.main: 1, **names}, source=source)


def _whole_numbers(mask: Image) -> Image:
    """Float labels are rounded. Probabilities, or one label that was interpolated, are cut at half."""
    if mask.array.dtype.kind != "f":
        return replace(mask, array=mask.array.view(np.uint8)) if mask.array.dtype == bool else mask
    values = np.nan_to_num(mask.array, nan=0, posinf=0, neginf=0)
    rounded, top = np.rint(values), float(values.max())
    if np.abs(values - rounded).max() <= ROUNDING and np.abs(rounded).max() < MAX_LABEL:
        return replace(mask, array=rounded.astype(np.int32))
    # Higher-order interpolation overshoots by up to a quarter.
    full = 255 if 254 < top < 255 * 1.3 else 1
    if top > full * 1.3 or values.min() < -0.3 * full:
        raise InputError(
            f"{mask.source.name}: holds fractions from {values.min():.4g} to {top:.4g}, so it is a scan or "
            "an interpolated label map; resample labels by nearest neighbour"
        )
    source = noted(mask.source, f"cut the mask's fractional values at {full / 2:g}")
    return replace(mask, array=(values >= full / 2).view(np.uint8), source=source)


def values_in(mask: Image) -> set[int]:
    box = mask.nonzero_box()
    return set() if box is None else set(_count_values(_whole_numbers(mask[box])))


def _count_values(mask: Image) -> dict[int, int]:
    counts: Counter[int] = Counter()
    for plane in mask.array:
        # Counting runs of one value is far quicker than sorting voxels.
        flat = plane.ravel()
        starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
        values, which = np.unique(flat[starts], return_inverse=True)
        sizes = np.bincount(which, np.diff(starts, append=flat.size)).astype(int)
        counts.update(dict(zip(values.tolist(), sizes.tolist(), strict=True)))
        if values[0] < 0 and len(counts) > SCAN_LEVELS:
            raise InputError(
                f"{mask.source.name}: has many values, some negative, so it is a scan, not a mask"
            )
    return {value: counts[value] for value in sorted(counts) if value}


def _meaning(
    mask: Image, counts: dict[int, int], structures: Structures, label: str | None
) -> dict[int, str]:
    """The structure of each value that is wanted."""
    main = structures.main
    if label is not None and label.casefold() == main:
        label = None
    fitting = [coding for coding in structures.codings if _fits(coding, mask, counts, structures)]
    readings = [{value: name for name, value in coding.items() if value in counts} for coding in fitting]
    if label is None:
        if len(counts) == 1 and min(counts) > 0 and not readings:
            return dict.fromkeys(counts, main)
        if readings and all(reading == readings[0] for reading in readings):
            return readings[0]
        problem = f"has several labels and no names, so which is the {main} is unclear"
    else:
        known = {str(value): value for value in counts}
        picked = [known.get(part.strip().removesuffix(".0"), 0) for part in label.split("+")]
        if all(picked):
            agreeing = (reading for reading in readings if reading.get(picked[0]) == main)
            return {**next(agreeing, {}), **dict.fromkeys(picked, main)}
        problem = f"has no label {label}"
    millilitres = mask.grid.voxel_volume_mm3 / 1000
    options = listed([f"{value} ({count * millilitres:.1f} ml)" for value, count in counts.items()])
    raise InputError(f"{mask.source.name}: {problem}; choose with label= from {options}")


def _fits(coding: Mapping[str, int], mask: Image, counts: dict[int, int], structures: Structures) -> bool:
    """Every tool numbers from 1, so such a coding must explain all values; another may be found whole."""
    values, main = set(coding.values()), coding[structures.main]
    whole = min(values) > 1 and values <= counts.keys()
    if not (whole or counts.keys() <= values):
        return False
    if math.isinf(structures.minor_share):
        return True
    others = (values & counts.keys()) - {main}
    if min(values) == 1 and values != counts.keys():
        return False
    if counts.get(main, 0) * mask.grid.voxel_volume_mm3 / 1000 > structures.max_volume_ml:
        return False
    if main not in counts or sum(counts[value] for value in others) > structures.minor_share * counts[main]:
        return False
    return all(_lies_by(mask, value, main) for value in others)


def _lies_by(mask: Image, value: int, main: int) -> bool:
    """Whether the main structure enters the box around another, widened by `NEAR_MM`."""
    near = Image(mask.array == value, mask.grid).nonzero_box(margin_mm=NEAR_MM)
    return bool((mask.array[near] == main).any())
