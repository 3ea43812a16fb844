"""Reading a mask, whatever its form."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from medengine.errors import InputError
from medengine.grid import Array, Grid
from medengine.image import Image, Labels, Source
from medengine.io.codings import from_numbers, values_in
from medengine.io.files import existing, listed, reading
from medengine.io.structures import Structures, plain_name
from medengine.io.volume import Segment, Volume, noted, read_volume, volume_stem, volume_suffix


def read_labels(
    source: Any, structures: Structures, *, label: str | None = None, like: Image | None = None
) -> Labels:
    """Reads the wanted structures as uint8 labels, valued 1 to n in their order, on the mask's own grid.

    `source` is a path (NIfTI, NRRD, .seg.nrrd, MetaImage, DICOM SEG, a folder with a file per structure),
    a SimpleITK image or an `Image`. `label` gives the main structure's name or number; `1+2` joins several.
    `like` is the scan that the mask must overlap. `.names` holds the main structure, even if it is empty,
    and the others that were found.
    """
    label = None if label is None else str(label).strip()
    if isinstance(source, str | os.PathLike):
        source = existing(source)
    with reading(source if isinstance(source, Path) else "the mask", "a mask"):
        if isinstance(source, Path) and (files := _mask_files(source)):
            labels = _from_folder(source, files, structures, label)
        elif isinstance(source, Path) and not volume_suffix(source):
            from medengine.io.dicom.seg import Segmentation

            seg = Segmentation(source, like)
            chosen = _choose(seg.segments, structures, label, source)
            labels = _paint(chosen, seg.voxels, structures, seg.grid, seg.source)
        else:
            labels = _from_volume(read_volume(source), structures, label)
    if like is not None:
        _check_overlap(labels, like)
    return labels


def _mask_files(folder: Path) -> list[Path]:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [file for file in files if volume_suffix(file) and not file.name.startswith(".")]


def _from_volume(volume: Volume, structures: Structures, label: str | None) -> Labels:
    """Scripts often save new voxels under an old header, so names count only if they fit the values."""
    name, named = volume.source.name, {segment.value for segment in volume.segments}
    present = values_in(_only_frame(volume)) if named and len(volume.frames) == 1 else set()
    if not named or (present and not present & named):
        return from_numbers(_only_frame(volume), structures, label)
    chosen = _choose(volume.segments, structures, label, name)
    if label is None and len(present) == 1 and chosen[structures.main][0].value not in present:
        lone = next(segment for segment in volume.segments if segment.value in present)
        raise InputError(
            f"{name}: its only label is named {listed([lone.name])}; if that is the {structures.main}, "
            f"set label={lone.value}"
        )

    def voxels(segment: Segment) -> Array:
        return np.asarray(volume.frames[segment.frame] == segment.value)

    return _paint(chosen, voxels, structures, volume.grid, volume.source)


def _only_frame(volume: Volume) -> Image:
    if (count := len(volume.frames)) > 1:
        raise InputError(f"{volume.source.name}: holds {count} volumes with no names; give one label map")
    return Image(volume.frames[0], volume.grid, source=volume.source)


def _from_folder(folder: Path, files: list[Path], structures: Structures, label: str | None) -> Labels:
    """A folder with a binary file per structure, as TotalSegmentator writes."""
    stems = [volume_stem(file) for file in files]
    segments = [Segment(stem, number) for number, stem in enumerate(stems, start=1)]
    chosen = _choose(segments, structures, label, folder, take_lone=False)
    only = Structures({structures.main: ()})
    masks = {
        segment: from_numbers(_only_frame(read_volume(files[segment.value - 1])), only, None)
        for parts in chosen.values()
        for segment in parts
    }
    first = masks[chosen[structures.main][0]]
    for mask in masks.values():
        if not mask.grid.matches(first.grid):
            raise InputError(f"{mask.source.name}: is not on the same grid as {first.source.name}")
    digest = hashlib.sha256("".join(str(mask.source.sha256) for mask in masks.values()).encode())
    source = replace(first.source, sha256=digest.hexdigest(), choices={}, name=str(folder))
    return _paint(chosen, lambda segment: masks[segment].array.view(bool), structures, first.grid, source)


def _choose(
    segments: Sequence[Segment],
    structures: Structures,
    label: str | None,
    name: object,
    take_lone: bool = True,
) -> dict[str, list[Segment]]:
    """The segments of each structure that is there. Segments go by their value unless layers share it."""
    numbered = {segment.value: segment for segment in segments}
    if len(numbered) < len(segments):
        numbered = dict(enumerate(segments, start=1))

    def called(*aliases: str) -> list[Segment]:
        matches = (
            [part for part in segments if plain_name(part.name) == plain_name(alias)] for alias in aliases
        )
        return next(filter(None, matches), [])

    def one(text: str) -> list[Segment]:
        return [numbered[int(text)]] if text.isdecimal() and int(text) in numbered else called(text)

    chosen = {key: called(*aliases, key) for key, aliases in structures.names.items()}
    if label is not None:
        picks = [one(label)] if one(label) else [one(part.strip()) for part in label.split("+")]
    else:
        picks = [chosen[structures.main] or (list(segments) if take_lone else [])]
    if any(len(pick) != 1 for pick in picks):
        problem = f"label={label} is not one label" if label else f"no one label is named {structures.main}"
        options = listed([f"{number} ({segment.name})" for number, segment in numbered.items()])
        raise InputError(f"{name}: {problem}; choose with label= from {options}")
    chosen[structures.main] = [pick[0] for pick in picks]
    return chosen


def _paint(
    chosen: dict[str, list[Segment]],
    voxels: Callable[[Segment], Array],
    structures: Structures,
    grid: Grid,
    source: Source,
) -> Labels:
    """Where structures overlap, the earlier one keeps the voxel, unless they are nested."""
    array, names = np.zeros(grid.shape, np.uint8), {}
    for name in chosen if structures.nested else reversed(chosen):
        for segment in chosen[name]:
            inside = Image(voxels(segment), grid)
            if (box := inside.nonzero_box()) is not None:
                array[box][inside.array[box]] = names[name] = structures.value_of(name)
    found = {structures.main: 1, **{name: names[name] for name in chosen if name in names}}
    label = "+".join(str(segment.value) for segment in chosen[structures.main])
    return Labels(array, grid, found, source=noted(source, choices={"label": label}))


def _check_overlap(labels: Labels, like: Image) -> None:
    box = labels.nonzero_box()
    grid = labels.grid if box is None else labels.grid[box]
    if not labels.grid.matches(like.grid) and not grid.overlaps(like.grid):
        raise InputError(
            f"{labels.source.name}: the mask ({grid.describe_extent()}) does not overlap "
            f"{like.source.name} ({like.grid.describe_extent()})"
        )
