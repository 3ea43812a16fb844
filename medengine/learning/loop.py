"""The one training loop."""

from __future__ import annotations

import copy
import math
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from medengine.errors import CaseFailed
from medengine.learning import checkpoints
from medengine.learning.checkpoints import History
from medengine.learning.inference import place
from medengine.learning.models import Model
from medengine.learning.task import Task, Training
from medengine.learning.team import Team

CURVE_POINTS = 100
MOST_SKIPPED_STEPS = 20


@dataclass(frozen=True)
class Plan:
    checkpoint: Path
    checkpoint_seconds: float
    seconds: float
    """The time budget, which may be infinite."""
    validations: int
    mixed_precision: bool


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class Loop:
    """Trains one task. Each step is seeded by its number, so a resumed run repeats an unbroken one."""

    def __init__(self, task: Task, training: Training, plan: Plan, team: Team, start: Model | None) -> None:
        self.task, self.plan, self.team = task, plan, team
        self._seed = [training.seed, zlib.crc32(task.name.encode())]
        torch.manual_seed(int(np.random.default_rng(self._seed).integers(2**63)))
        if start and task.name in start.card.architecture:
            task.architecture = start.card.architecture[task.name]
            self.network = place(start.load(task.name, task.build), team.device).train()
        else:
            self.network = place(task.build(task.architecture), team.device).train()
        task.training = training
        task.begin(self.network)
        self.kept = copy.deepcopy(self.network) if task.average else self.network
        self._networks = {f"helper_{name}": place(part, team.device) for name, part in task.helpers.items()}
        self._networks |= {"network": self.network} | ({"average": self.kept} if task.average else {})
        self._optimisers = task.optimisers(self.network)
        self._losses: dict[str, list[float]] = defaultdict(list)
        self._skipped = 0.0
        self.history = History()
        if saved := team.from_leader(checkpoints.read(plan.checkpoint) if team.leads else None):
            self.history = saved[0]
            checkpoints.restore(saved[1], self._networks, self._optimisers)
        self._rates = [
            (group, group["lr"]) for one in self._optimisers.values() for group in one.param_groups
        ]

    def run(self, show: Callable[[History], None]) -> nn.Module:
        """Train to the end, and return the network to keep in evaluation mode."""
        history = self.history
        began, saved = time.monotonic() - history.seconds, history.seconds
        while (before := history.progress) < 1:
            self.step()
            history.seconds = time.monotonic() - began
            done = max(history.step / self.task.steps, history.seconds / self.plan.seconds, before)
            history.progress = self.team.from_leader(min(done, 1.0))
            if self.team.leads:
                self._record(before)
                if history.progress == 1 or history.seconds - saved >= self.plan.checkpoint_seconds:
                    checkpoints.save(self.plan.checkpoint, history, self._networks, self._optimisers)
                    saved = history.seconds
                show(history)
        return self.kept.eval()

    @torch.no_grad()
    def blend(self, model: Model, share: float) -> None:
        """Move the trained weights back towards a model that they came from, to keep what it did well."""
        if self.task.name in model.card.architecture:
            _move_towards(self.kept, model.load(self.task.name, self.task.build).to(self.team.device), share)
            self.history.scores = (
                self._validate() if self.team.leads and self.task.training.validation else {}
            )

    def step(self) -> None:
        history, device = self.history, self.team.device
        began, self.task.step = time.perf_counter(), history.step
        random = np.random.default_rng([*self._seed, self.team.rank, history.step + 1])
        torch.manual_seed(int(random.integers(2**63)))
        with torch.no_grad():
            batch = self.task.batch(random)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        history.sample_seconds += time.perf_counter() - began
        for group, rate in self._rates:
            group["lr"] = rate * self.task.rate(history.progress)
        losses = iter(self.task.losses(self.network, batch))
        while True:
            with torch.autocast(device.type, torch.bfloat16, enabled=self.plan.mixed_precision):
                if (named := next(losses, None)) is None:
                    break
            self._descend(*named)
        history.step += 1
        if self.task.average:
            self._update_average()
        history.step_seconds += time.perf_counter() - began

    def _descend(self, name: str, loss: Tensor) -> None:
        optimiser = self._optimisers[name]
        parameters = [one for group in optimiser.param_groups for one in group["params"] if one.requires_grad]
        optimiser.zero_grad()
        loss.backward(inputs=parameters)
        for parameter in parameters:
            # Every process must exchange the same tensors, whichever its own samples reached.
            if parameter.grad is None and self.team.size > 1:
                parameter.grad = torch.zeros_like(parameter)
        self.team.average(parameter.grad for parameter in parameters)
        if math.isfinite(nn.utils.clip_grad_norm_(parameters, self.task.max_gradient_norm)):
            optimiser.step()
            self._losses[name].append(loss.item())
            self._skipped = max(self._skipped - 1 / len(self._optimisers) / 2, 0)
        elif (skipped := self._skipped + 1) < MOST_SKIPPED_STEPS:
            self._skipped = skipped
        else:
            raise CaseFailed("diverged", f"training {self.task.name} diverged: its gradients are not finite")

    @torch.no_grad()
    def _update_average(self) -> None:
        # The average is short at first, so that a short run does not keep its initial weights.
        decay = min(self.task.average, self.history.step / (self.history.step + 9))
        _move_towards(self.kept, self.network, 1 - decay)

    def _record(self, before: float) -> None:
        history = self.history

        def passed(marks: int) -> bool:
            return int(history.progress * marks) > int(before * marks)

        validates = passed(self.plan.validations) and bool(self.task.training.validation)
        if validates:
            history.scores = self._validate()
        if validates or passed(CURVE_POINTS):
            losses = {name: float(np.mean(values)) for name, values in self._losses.items()}
            scores = history.scores if validates else {}
            validation = {f"validation_{name}": score for name, score in scores.items()}
            history.curve.append({"step": history.step, "seconds": history.seconds} | losses | validation)
            self._losses.clear()

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        modes = [(module, module.training) for module in self.kept.modules()]
        scores = self.task.validate(self.kept.eval(), self.task.training.validation)
        for module, mode in modes:
            module.training = mode
        return {name: float(score) for name, score in scores.items() if score is not None and score == score}


def _move_towards(network: nn.Module, other: nn.Module, share: float) -> None:
    for ours, theirs in zip(network.state_dict().values(), other.state_dict().values(), strict=True):
        if ours.is_floating_point():
            ours.lerp_(theirs, share)
