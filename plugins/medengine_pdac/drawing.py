"""Running the networks over a whole scan, block by block, and the ensemble's vote."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from medengine import Grid, Image, Labels, Runtime, Segmentation, learning
from medengine_pdac.names import CLASSES, LABELS, MEMBERS, READS
from medengine_pdac.networks import probabilities
from medengine_pdac.preprocessing import LOW_HU, Preprocessing, clipped

OVERLAP = 0.25
# Every class of every member is held for one block only. The scan keeps three bytes a voxel and variant.
BLOCK_VOXELS = 200


@dataclass(frozen=True)
class Classifier:
    """A network with all that its card says about running it."""

    network: nn.Module
    preprocessing: Preprocessing
    labels: Mapping[str, int]

    def __call__(self, hu: Tensor) -> Tensor:
        """Clipped phases (C, z, y, x) to probabilities (classes, z, y, x), by windows of a patch's size."""
        window = [self.preprocessing.patch_voxels] * 3
        return learning.predict(
            self._window, hu, window=window, multiple=window, overlap=OVERLAP, fill=LOW_HU
        )

    def _window(self, hu: Tensor) -> Tensor:
        if hu[:, 0].max() <= LOW_HU:
            return learning.one_hot(torch.zeros_like(hu[:, 0]), CLASSES)
        with torch.autocast(hu.device.type, torch.bfloat16, enabled=learning.has_bfloat16(hu.device)):
            return probabilities(self.network(self.preprocessing.normalised(hu)), self.labels)


def draw(
    classifiers: Mapping[str, Classifier], images: Mapping[str, Image], grid: Grid, runtime: Runtime
) -> dict[str, Segmentation]:
    """What each network draws on `grid`, and the `ensemble` if its members are among them."""
    voting = classifiers.keys() >= set(MEMBERS)
    names = [*classifiers, *["ensemble"] * voting]
    labels = {name: np.empty(grid.shape, np.uint8) for name in names}
    tumour = {name: np.empty(grid.shape, np.float16) for name in names}
    device, first = runtime.torch_device(), next(iter(classifiers.values()))
    needed = {phase for name in classifiers for phase in READS[name]}
    for parts in itertools.product(*(blocks(size, first.preprocessing.patch_voxels) for size in grid.shape)):
        read, kept, within = zip(*parts, strict=True)
        hu = {phase: torch.from_numpy(clipped(images[phase], grid[read], runtime)) for phase in needed}
        soft = {
            name: classify(torch.stack([hu[phase] for phase in READS[name]]).to(device))[:, *within]
            for name, classify in classifiers.items()
        }
        hard = {name: _best(classes) for name, classes in soft.items()}
        if voting:
            soft["ensemble"] = sum(soft[name] for name in MEMBERS) / len(MEMBERS)  # type: ignore[assignment]
            hard["ensemble"] = vote([hard[name] for name in MEMBERS], soft["ensemble"])
        for name in names:
            labels[name][kept] = hard[name].cpu().numpy()
            tumour[name][kept] = soft[name][LABELS["tumour"]].half().cpu().numpy()
    return {
        name: Segmentation(
            Labels(labels[name], grid, dict(first.labels)),
            {"tumour": Image(tumour[name], grid)} if "tumour" in first.labels else {},
        )
        for name in names
    }


def vote(members: Sequence[Tensor], mean: Tensor) -> Tensor:
    """The label that two of three members give a voxel; else that of the highest `mean` probability."""
    first, second, third = members
    labels = torch.where(second == third, second, first)
    tied = (first != second) & (first != third) & (second != third)
    labels[tied] = _best(mean[:, tied])
    return labels


def _best(classes: Tensor) -> Tensor:
    return classes.max(dim=0).indices.to(torch.uint8)


def blocks(size: int, window: int) -> Iterator[tuple[slice, slice, slice]]:
    """Along one axis: the part to read, the part to keep, and where that lies in the first.

    Blocks hold whole windows and overlap as windows do, so they cost no more than one pass would.
    """
    stride = window * (1 - OVERLAP)
    starts = np.linspace(0, max(size - window, 0), math.ceil(max(size - window, 0) / stride) + 1).round()
    most = max(int((BLOCK_VOXELS - window) // stride), 0) + 1
    groups = np.array_split(starts.astype(int), math.ceil(len(starts) / most))
    reads = [slice(int(group[0]), min(int(group[-1]) + window, size)) for group in groups]
    seams = [0, *((one.stop + other.start) // 2 for one, other in itertools.pairwise(reads)), size]
    for read, (low, high) in zip(reads, itertools.pairwise(seams), strict=True):
        yield read, slice(low, high), slice(low - read.start, high - read.start)
