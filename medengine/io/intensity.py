"""Whether voxel values are what the modality promises, and mending those that stand for no value."""

import math
from dataclasses import replace

import numpy as np

from medengine.errors import InputError
from medengine.grid import Array
from medengine.image import Image
from medengine.io.volume import noted

AIR_HU = -1024
BELOW_AIR_HU = -1200
FAT_HU = -30
ABOVE_METAL_HU = 32_000
SAMPLE_VOXELS = 200_000
RARE = 0.005
COMMON = 0.05


def as_hounsfield(image: Image, hu_offset: float = 0) -> Image:
    """A CT in HU, with air for padding and NaN; int16 if that loses nothing. Writable voxels are reused."""
    _check_hounsfield(_sample(image.array) + hu_offset, image, hu_offset)
    return mend_ct(image, hu_offset)


def mend_ct(image: Image, hu_offset: float = 0) -> Image:
    array, repairs = image.array, []
    if hu_offset:
        array = np.add(array, hu_offset, dtype=np.float32)
        repairs.append(f"added {hu_offset:g} to every voxel")
    array, count = _finite(array, AIR_HU)
    if count:
        repairs.append(f"set {count} voxels that were not numbers to air")
    array, padding = _without_padding(_compact(array))
    if padding:
        repairs.append(f"set padding as far out as {max(padding, key=abs):g} to air")
    return replace(image, array=_compact(array), source=noted(image.source, *repairs))


def _without_padding(array: Array) -> tuple[Array, set[float]]:
    """The array with air for values that no matter has, and the extremes of those. One pass over memory."""
    padding = set()
    air = np.full(array.shape[1:], AIR_HU, array.dtype)
    for index in range(len(array)):
        low, high = float(array[index].min()), float(array[index].max())
        if low < AIR_HU or high > ABOVE_METAL_HU:
            array = array if array.flags.writeable else array.copy()
            plane = np.maximum(array[index], air, out=array[index])
            if high > ABOVE_METAL_HU:
                plane[plane > ABOVE_METAL_HU] = AIR_HU
            padding.add(low if low < AIR_HU else high)
    return array, padding


def as_intensities(image: Image, modality: str | None) -> Image:
    """An MR or other image with no NaN."""
    sample = _sample(image.array)
    if modality == "MR" and _share(sample, -1100, FAT_HU) > COMMON and np.median(sample) < 100:
        raise InputError(
            f"{image.source.name}: looks like a CT (it has air or fat below 0), but MR is needed"
        )
    background = float(sample.min(initial=0))
    array, count = _finite(image.array, background)
    repairs = [f"set {count} voxels that were not numbers to {background:g}"] if count else []
    return replace(image, array=_compact(array), source=noted(image.source, *repairs))


def _sample(array: Array) -> Array:
    """Finite values from a lattice over the whole image."""
    step = max(1, round(math.cbrt(array.size / SAMPLE_VOXELS)))
    lattice = array[tuple(slice(None, None, min(step, max(1, size // 8))) for size in array.shape)]
    return lattice[np.isfinite(lattice)].astype(np.float64)


def _share(sample: Array, low: float, high: float) -> float:
    return np.count_nonzero((sample >= low) & (sample < high)) / max(sample.size, 1)


def _offset_needed(sample: Array) -> int:
    """What to add if fat and muscle, the peak of any body's histogram, lie 1024 from their place."""
    measured = sample[sample >= BELOW_AIR_HU]
    peak = _share(measured, 880, 1140)
    flanks = max(_share(measured, 560, 820), _share(measured, 1400, 1660))
    # One value alone below 0 is padding that the offset moved, unless it is exactly that of air.
    lowest = measured.min(initial=0)
    air = _share(measured if lowest == -1000 else measured[measured > lowest], -1100, -150)
    if peak > max(COMMON / 2, 3 * flanks, 5 * air):
        return -1024
    # Noisy air and lung 1024 too low, which padding of one value cannot mimic.
    below = sample[(sample > -2150) & (sample < -1600)]
    spread = np.count_nonzero(below != np.median(below)) / sample.size if below.size else 0
    return 1024 if spread > COMMON and _share(sample, -150, 150) < _share(sample, -1140, -880) / 3 else 0


def _check_hounsfield(sample: Array, image: Image, hu_offset: float) -> None:
    name = image.source.name
    if not sample.size:
        raise InputError(f"{name}: its voxels are not numbers (NaN)")
    if offset := _offset_needed(sample):
        raise InputError(
            f"{name}: soft tissue lies near {-offset}, not 0, so the values are Hounsfield units with "
            f"an offset; set hu_offset={round(hu_offset + offset, 3):g}"
        )
    measured = sample[sample >= BELOW_AIR_HU]
    if measured.size < COMMON / 2 * sample.size:
        raise InputError(f"{name}: nearly all values lie below that of air, so they are not Hounsfield units")
    if _share(measured, BELOW_AIR_HU, FAT_HU) >= RARE:
        return
    low, high = measured.min(), measured.max()
    span = f"values run from {low:.4g} to {high:.4g}"
    if hu_offset:
        raise InputError(f"{name}: with hu_offset={hu_offset:g} {span}, which are not Hounsfield units")
    if low == high:
        raise InputError(f"{name}: is blank: its voxels are {low:g}")
    if high <= 256:
        raise InputError(
            f"{name}: {span}, so it is windowed, normalised or a mask; give the CT in Hounsfield units"
        )
    if image.source.modality != "CT":
        raise InputError(
            f"{name}: {span} with no air or fat below 0, so it is an MR or a rescaled image, not a CT in "
            "Hounsfield units"
        )


def _finite(array: Array, fill: float) -> tuple[Array, int]:
    """The array with `fill` for NaN and infinity, and how many there were."""
    if array.dtype.kind != "f" or (np.isfinite(array.min()) and np.isfinite(array.max())):
        return array, 0
    array = array if array.flags.writeable else array.copy()
    count = 0
    for plane in array:
        unknown = ~np.isfinite(plane)
        plane[unknown] = fill
        count += int(np.count_nonzero(unknown))
    return array, count


def _compact(array: Array) -> Array:
    """int16 if that holds every value, otherwise float32."""
    if array.dtype == np.int16:
        return array
    whole = np.empty(array.shape, np.int16)
    with np.errstate(invalid="ignore"):
        for plane, target in zip(array, whole, strict=True):
            target[:] = plane
            if not np.array_equal(plane, target):
                return array.astype(np.float32, copy=False)
    return whole
