"""A labelled case in memory: its images, each rater's labels, and their vote."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from medengine import io, ops
from medengine.errors import InputError
from medengine.grid import Grid
from medengine.image import Image, Labels
from medengine.io.files import reading
from medengine.io.volume import read_volume
from medengine.learning.metrics import dice

if TYPE_CHECKING:
    from medengine.learning.examples import Example
    from medengine.learning.recipe import Recipe


def read_raters(
    example: Example, recipe: Recipe, images: Mapping[str, Any], label: str | None
) -> dict[str, list[Labels]]:
    """By label column, the labels of each rater, all on one grid. Columns with no file are left out."""
    found = {}
    for column, declared in recipe.labels.items():
        like, codes = images.get(declared.like or ""), example.codes.get(column)
        raters = [
            io.read_labels(path, declared.structures, label=label, like=like)
            if codes is None
            else _decoded(path, codes, declared.structures, like)
            for path in example.raters(column)
        ]
        if not all(rater.grid.matches(raters[0].grid) for rater in raters):
            raters = [on_grid(rater, (like or raters[0]).grid) for rater in raters]
        if raters:
            found[column] = raters
    return found


def on_grid(labels: Labels, grid: Grid) -> Labels:
    return labels if labels.grid.matches(grid) else ops.resample(labels, grid)


def _decoded(path: Path, codes: Mapping[int, str], structures: io.Structures, like: Image | None) -> Labels:
    with reading(path, "a mask"):
        volume = read_volume(path)
    if like is not None and not volume.grid.overlaps(like.grid):
        raise InputError(f"{path}: the mask does not overlap {like.source.name}")
    array = np.zeros(volume.grid.shape, np.uint8)
    for value, name in codes.items():
        array[volume.frames[0] == value] = structures.value_of(name)
    names = {name: structures.value_of(name) for name in structures.names if name in codes.values()}
    return Labels(array, volume.grid, names, source=volume.source)


def vote(raters: Sequence[Labels]) -> Labels:
    """A voxel keeps a structure that more than half of the raters gave it: two of three."""
    if len(raters) == 1:
        return raters[0]
    names = {name: value for rater in raters for name, value in rater.names.items()}
    array = np.zeros_like(raters[0].array)
    for name, value in names.items():
        votes = sum(rater.select(name).array.view(np.uint8) for rater in raters)
        array[votes > len(raters) // 2] = value
    return replace(raters[0], array=array, names=names)


def pairwise_dice(raters: Sequence[Labels], name: str) -> dict[tuple[int, int], float | None]:
    """The agreement on one structure of each pair of raters, counted from 1."""
    masks = enumerate((rater.select(name).array for rater in raters), start=1)
    return {(i, j): dice(one, other) for (i, one), (j, other) in itertools.combinations(masks, 2)}
