"""One network to train: all that the loop needs to know about it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

if TYPE_CHECKING:
    from medengine.learning.cache import Prepared
    from medengine.stages import Method

WARM_UP = 0.03


@dataclass(frozen=True)
class Training:
    cases: Sequence[Prepared]
    validation: Sequence[Prepared]
    """Other patients than those of `cases`. There may be none."""
    device: torch.device
    seed: int
    trained: Mapping[str, nn.Module]
    """The networks of the earlier tasks, in evaluation mode."""
    methods: Mapping[str, Method] = field(default_factory=dict)
    """Those in the recipe's slots, for work that needs an earlier network and so cannot be in `prepare`."""


class Task(ABC):
    """The loop calls `build`, `begin` and `optimisers` once, then `batch` and `losses` at each step."""

    training: Training
    """Set before `begin`."""
    step: int = 0
    """The number of steps that are done. It is the same in every process."""

    def __init__(
        self,
        name: str,
        architecture: Mapping[str, Any],
        steps: int,
        *,
        share: float = 1.0,
        average: float = 0.0,
        max_gradient_norm: float = math.inf,
    ) -> None:
        self.name = name
        """The network's name in the model folder."""
        self.architecture = architecture
        """JSON values for `build`. When fine-tuning, those of the model take their place."""
        self.steps = steps
        self.share = share
        """This task's weight in the division of `minutes=`."""
        self.average = average
        """The decay per step of a running average of the weights, which is then the result; 0 for none."""
        self.max_gradient_norm = max_gradient_norm
        self.helpers: dict[str, nn.Module] = {}
        """Networks that are trained and checkpointed but not kept, such as a discriminator."""

    @abstractmethod
    def build(self, architecture: Mapping[str, Any]) -> nn.Module: ...

    def begin(self, network: nn.Module) -> None:  # noqa: B027
        """Set up sampling and `helpers`. It runs again on resuming, so draw from `training.seed` only."""

    def optimisers(self, network: nn.Module) -> Mapping[str, torch.optim.Optimizer]:
        return {"loss": torch.optim.AdamW(network.parameters(), 1e-3)}

    def rate(self, progress: float) -> float:
        """The factor on every learning rate as `progress` goes from 0 to 1, by steps or by the clock."""
        return min(0.05 + progress / WARM_UP, 1.0) * (1 + math.cos(math.pi * progress)) / 2

    @abstractmethod
    def batch(self, random: np.random.Generator) -> Any:
        """Samples on `training.device`. `random` and torch are seeded anew for each step and process."""

    @abstractmethod
    def losses(self, network: nn.Module, batch: Any) -> Iterator[tuple[str, Tensor]]:
        """Yield an optimiser's name and its loss; that optimiser steps at once. Runs in mixed precision."""

    def validate(self, network: nn.Module, cases: Sequence[Prepared]) -> Mapping[str, float]:
        """Scores for the learning curves and the card. Runs without gradients, in evaluation mode."""
        return {}
