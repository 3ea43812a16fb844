"""How each network is trained: its samples, loss and optimiser."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from medengine import Array, Grid, Labels, Segmentation, learning
from medengine_pdac.drawing import Classifier
from medengine_pdac.names import CLASSES, LABELS, READS
from medengine_pdac.networks import build, probabilities
from medengine_pdac.preprocessing import LOW_HU, Preprocessing
from medengine_pdac.training import scores
from medengine_pdac.training.settings import TrainingSettings

# Of the samples, those around a voxel of each label. The rest lie anywhere.
SHARES = {"tumour": 0.4, "duct": 0.1, "pancreas": 0.25}
OPEN_CASES = 128
# Most voxels are background, and a network that starts out knowing it needs fewer steps.
BACKGROUND_LOGIT = 2.5


class AlignmentTask(learning.Task):
    def __init__(
        self, name: str, settings: TrainingSettings, preprocessing: Preprocessing, labels: Mapping[str, int]
    ) -> None:
        widths = [settings.width * 2**level for level in range(settings.downsamplings + 1)]
        aligns = {"matching": settings.matching} if name in ("late", "slow") else {}
        super().__init__(name, {"kind": name, "widths": widths, **aligns}, settings.steps)
        self.settings, self.preprocessing, self.labels = settings, preprocessing, labels
        self.arrays = functools.lru_cache(OPEN_CASES)(
            lambda case: [case[key] for key in ("labels", *READS[name])]
        )

    def build(self, architecture: Mapping[str, Any]) -> nn.Module:
        network = build(architecture)
        assert network.head.bias is not None
        network.head.bias.data[0] += BACKGROUND_LOGIT
        return network

    def begin(self, network: nn.Module) -> None:
        self.centres = {
            name: [
                (case, points.copy())
                for case in self.training.cases
                if len(points := case[f"{name}_centres"])
            ]
            for name in self.labels
        }

    def optimisers(self, network: nn.Module) -> Mapping[str, torch.optim.Optimizer]:
        rate = self.settings.learning_rate
        if self.settings.optimiser == "sgd":
            return {"loss": torch.optim.SGD(network.parameters(), rate, momentum=0.9)}
        return {"loss": torch.optim.AdamW(network.parameters(), rate, (0.9, 0.99), fused=True)}

    def batch(self, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        samples = torch.stack([self._sample(random) for _ in range(self.settings.batch)]).to(
            self.training.device
        )
        target = learning.one_hot(samples[:, 0], CLASSES).contiguous()
        return learning.channels_last(self.preprocessing.normalised(samples[:, 1:])), target

    def _sample(self, random: np.random.Generator) -> Tensor:
        """The labels and the phases, cut at the same place."""
        side = self.preprocessing.patch_voxels
        around = random.choice([*SHARES, "anywhere"], p=[*SHARES.values(), 1 - sum(SHARES.values())])
        if around == "anywhere":
            case = self.training.cases[int(random.integers(len(self.training.cases)))]
            centre = random.integers(self.arrays(case)[0].shape)
        else:
            holders = self.centres.get(around) or self.centres["pancreas"]
            case, points = holders[random.integers(len(holders))]
            centre = points[random.integers(len(points))] + random.integers(-side // 3, side // 3, 3)
        arrays = self.arrays(case)
        corner = np.clip(centre - side // 2, 0, np.maximum(np.subtract(arrays[0].shape, side), 0))
        box = tuple(slice(start, start + side) for start in corner)
        parts = (_tensor(array[box]) for array in arrays)
        return torch.stack(
            [learning.pad_to(part, [side] * 3, LOW_HU if at else 0)[0] for at, part in enumerate(parts)]
        )

    def losses(self, network: nn.Module, batch: tuple[Tensor, Tensor]) -> Iterator[tuple[str, Tensor]]:
        image, target = batch
        losses = learning.dice_loss(probabilities(network(image), self.labels), target)
        yield "loss", losses[list(self.labels.values())].mean()

    def validate(self, network: nn.Module, cases: Sequence[learning.Prepared]) -> Mapping[str, float]:
        """On the network's own grid. `evaluate` scores the pipeline."""
        classify, rows = Classifier(network, self.preprocessing, self.labels), []
        for case in cases:
            truth, *phases = self.arrays(case)
            classes = classify(_tensor(np.stack(phases)).to(self.training.device))
            grid = Grid.upright(truth.shape, self.preprocessing.spacing_mm)
            drawn = Labels(classes.max(dim=0).indices.cpu().numpy(), grid, self.labels)
            rows.append(scores.of_case(Segmentation(drawn), Labels(truth, grid, LABELS)))
        return {key: value for key, value in scores.of_cohort(rows).items() if value is not None}


def _tensor(array: Array) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))
