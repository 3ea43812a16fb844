"""The drawn patches, cut from sequences that are aligned just as they will be when the model runs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from medengine import Array, Case, Image, learning
from medengine_prostate.alignment import align
from medengine_prostate.gland import find_gland
from medengine_prostate.names import SEQUENCES, gland_network
from medengine_prostate.preprocessing import Preprocessing, as_labels
from medengine_prostate.training.sampler import draw_centres
from medengine_prostate.training.settings import LesionSettings
from medengine_prostate.training.volumes import image_of

# Room to turn and shrink a patch.
SPARE = 1.5


@dataclass(frozen=True)
class Patches:
    channels: Mapping[str, Array]
    """By sequence, (N, C, side, side)."""
    classes: Array
    """(N, side, side)"""
    by_class: Sequence[Array]
    """The patches of each class that has any, by the centre pixel."""


def usable(cases: Sequence[learning.Prepared], sequences: str) -> list[learning.Prepared]:
    """The cases with a lesion mask, which may be empty, and these sequences."""
    return [case for case in cases if {"classes", *sequences.split("+")} <= set(case)]


class PatchStore:
    """Shared by the patch networks, so that those with the same cases learn from the same draw."""

    def __init__(self, preprocessing: Preprocessing, settings: LesionSettings) -> None:
        self.preprocessing, self.settings = preprocessing, settings
        self._draws: dict[tuple[learning.Prepared, ...], Patches] = {}

    def patches(self, cases: Sequence[learning.Prepared], training: learning.Training) -> Patches:
        if (key := tuple(cases)) not in self._draws:
            self._draws[key] = self._cut(cases, training)
        return self._draws[key]

    def _cut(self, cases: Sequence[learning.Prepared], training: learning.Training) -> Patches:
        centres = draw_centres(cases, self.settings.patches, training.seed)
        centres = centres[np.argsort(centres[:, 0], kind="stable")]
        names = [name for name in SEQUENCES if all(name in case for case in cases)]
        reach = math.ceil(max(self.settings.patch_pixels) * SPARE / 2)
        channels, classes = [], []
        for number in np.unique(centres[:, 0]):
            case, places = cases[number], centres[centres[:, 0] == number, 2:]
            volume, _ = self.preprocessing.patch_channels(
                self._aligned(case, names, training), "+".join(names)
            )
            channels.append(_around(volume.astype(np.float16), places, reach))
            classes.append(_around(case["classes"][None], places, reach)[:, 0])
        by_sequence = np.split(np.concatenate(channels), len(names), axis=1)
        by_class = [np.flatnonzero(centres[:, 1] == value) for value in np.unique(centres[:, 1])]
        return Patches(dict(zip(names, by_sequence, strict=True)), np.concatenate(classes), by_class)

    def _aligned(
        self, case: learning.Prepared, names: Sequence[str], training: learning.Training
    ) -> dict[str, Image]:
        t2, gland = image_of(case, "t2"), as_labels(image_of(case, "gland"))
        images = {name: image_of(case, name) for name in names if name != "t2"}
        glands = {
            name: find_gland(training.trained[gland_network(name)], self.preprocessing, image)
            for name, image in images.items()
        }
        slots = Case({}, None, training.methods["registration"].runtime, training.methods)
        aligned = align(slots, t2, gland, images, glands)
        return {"t2": t2, "gland": gland} | {name: one.image for name, one in aligned.items()}


def _around(volume: Array, places: Array, reach: int) -> Array:
    """Squares (N, C, side, side) of a volume (C, z, y, x)."""
    padded = np.pad(volume, ((0, 0), (0, 0), (reach, reach), (reach, reach)), mode="edge")
    squares = sliding_window_view(padded, (2 * reach + 1,) * 2, axis=(2, 3))
    return np.moveaxis(squares[:, *places.T], 1, 0)
