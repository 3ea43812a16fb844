"""Whether the inputs are what they are said to be, and whether the gland can be trusted."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np
from scipy.stats import spearmanr

from medengine import Array, Flag, Image, InputError, Labels, Missing, ops
from medengine_prostate.preprocessing import centroid_mm, slice_grid

AXIAL_COSINE = 0.7
THICK = 1.5
# A gland's median ADC in square micrometres per second. Maps come in this unit times a power of 1000.
GLAND_ADC = (500, 2500)
ADC_FACTORS = (1.0, 1e3, 1e6)
SWAPPED_CORRELATION = 0.25
PLAUSIBLE_ML = (8, 300)
# A whole gland tapers. One with this share of its widest section on the scan's edge goes on past it.
CUT_SHARE = 0.3


def check_images(images: Mapping[str, Image]) -> None:
    t2 = images["t2"]
    for name, image in images.items():
        grid, title = image.grid, image.source.name
        if image.array.min() == image.array.max():
            raise InputError(f"{title}: is blank: its voxels are {image.array.min():g}")
        if min(grid.shape) < 2:
            raise InputError(f"{title}: is a single slice, but {name}= must be the whole volume")
        across = int(grid.spacing_mm.argmax())
        slope = abs(grid.affine[2, across]) / grid.spacing_mm[across]
        if grid.spacing_mm[across] > THICK * np.median(grid.spacing_mm) and slope < AXIAL_COSINE:
            raise InputError(f"{title}: its slices are sagittal or coronal, but {name}= must be axial")
        if not grid.overlaps(t2.grid):
            raise InputError(
                f"{title} ({grid.describe_extent()}) does not overlap "
                f"{t2.source.name} ({t2.grid.describe_extent()})"
            )
    for (first, one), (second, other) in itertools.combinations(images.items(), 2):
        if one.grid.matches(other.grid) and np.array_equal(one.array, other.array):
            raise InputError(f"{one.source.name}: is both {first} and {second}; give each its own scan")


def check_roles(images: Mapping[str, Image], gland: Labels) -> list[Flag]:
    """Watery tissue is bright on T2 and ADC, and dark on DWI. So T2 must follow ADC more than DWI."""
    if not images.keys() >= {"adc", "dwi"}:
        return []
    grid = slice_grid(gland, centroid_mm(gland), (64, 64), 2.0)
    views = {
        name: ops.resample(image, grid, fill=np.nan, antialias=True).array for name, image in images.items()
    }
    inside = (ops.resample(gland, grid).array > 0) & np.isfinite(list(views.values())).all(axis=0)
    t2, adc, dwi = (views[name][inside] for name in ("t2", "adc", "dwi"))
    if not inside.any() or not all(np.ptp(values) for values in (t2, adc, dwi)):
        return []
    if spearmanr(t2, dwi).statistic - spearmanr(t2, adc).statistic < SWAPPED_CORRELATION:
        return []
    if adc_factor(dwi) and not adc_factor(adc):
        raise InputError(f"{images['dwi'].source.name}: is an ADC map; adc= and dwi= are swapped")
    return [Flag("sequences_swapped", "DWI follows T2 more closely than ADC does, so the two may be swapped")]


def adc_factor(gland_values: Array) -> float | None:
    """What turns a map's values into square micrometres per second, if they fit a known unit."""
    median = float(np.median(gland_values)) if gland_values.size else 0
    return next((factor for factor in ADC_FACTORS if GLAND_ADC[0] <= median * factor <= GLAND_ADC[1]), None)


def gland_volume_ml(gland: Labels, flags: list[Flag]) -> float | Missing:
    """`gland` is on the whole of T2's grid."""
    inside = gland.upright().array > 0
    for axis in range(3):
        sections = inside.sum(axis=tuple(other for other in range(3) if other != axis))
        if max(sections[0], sections[-1]) > CUT_SHARE * sections.max():
            flags.append(
                Flag("gland_cut", "the gland reaches the edge of T2: it is cut off, or drawn too far")
            )
            return Missing(flags[-1].message)
    volume = float(inside.sum() * gland.grid.voxel_volume_mm3 / 1000)
    if not PLAUSIBLE_ML[0] <= volume <= PLAUSIBLE_ML[1]:
        flags.append(Flag("implausible_volume", f"{volume:.0f} ml is an unlikely volume for a prostate"))
    return volume
