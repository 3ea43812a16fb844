"""How the gland and patch networks are trained: their samples, loss and optimiser."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from medengine import learning
from medengine_prostate import networks
from medengine_prostate.names import CLASSES, gland_network, patch_network
from medengine_prostate.training import augment
from medengine_prostate.training.patches import PatchStore, usable

if TYPE_CHECKING:
    from medengine_prostate.training.recipe import ProstateRecipe

PAPER_RATE = 1e-3
QUICK_RATE = 5e-3
# The share of the steps that a gland network takes when it starts from another.
WARM_STEPS = 0.4
DECAY = 0.5
DECAY_EPOCHS = 5
GLAND_EPOCHS = 20
PATCH_EPOCHS = 30

Batch = tuple[Tensor, Tensor]


class ProstateTask(learning.Task):
    epochs: int

    def __init__(
        self, recipe: ProstateRecipe, name: str, architecture: Mapping[str, Any], steps: int, share: float
    ) -> None:
        self.recipe, self.quick = recipe, recipe.settings.schedule == "quick"
        super().__init__(name, architecture, steps, share=share, average=0.99 if self.quick else 0)

    def optimisers(self, network: nn.Module) -> Mapping[str, torch.optim.Optimizer]:
        rate, decay = (QUICK_RATE, 0.05) if self.quick else (PAPER_RATE, 0)
        rate = PAPER_RATE if self.recipe.start else rate
        return {"loss": torch.optim.AdamW(network.parameters(), rate, weight_decay=decay, fused=True)}

    def rate(self, progress: float) -> float:
        return super().rate(progress) if self.quick else DECAY ** (progress * self.epochs // DECAY_EPOCHS)


class GlandTask(ProstateTask):
    epochs = GLAND_EPOCHS

    def __init__(self, recipe: ProstateRecipe, sequence: str, cases: Sequence[learning.Prepared]) -> None:
        self.sequence, self.cases, self.settings = sequence, cases, recipe.settings.gland
        slices = sum(len(case[f"{sequence}_view"]) for case in cases)
        steps = self.settings.steps or self.epochs * math.ceil(slices / self.settings.batch)
        self.warm = recipe.settings.schedule == "quick" and not recipe.start and sequence != "t2"
        part = WARM_STEPS if self.warm else 1
        architecture = {"widths": self.settings.widths, "neighbours": self.settings.neighbours}
        super().__init__(recipe, gland_network(sequence), architecture, math.ceil(steps * part), 20 * part)

    def build(self, architecture: Mapping[str, Any]) -> nn.Module:
        return networks.build_gland(architecture)

    def begin(self, network: nn.Module) -> None:
        """The gland has one shape on all sequences, so a network gains from starting as the one before."""
        if self.warm:
            network.load_state_dict([*self.training.trained.values()][-1].state_dict())

    def batch(self, random: np.random.Generator) -> Batch:
        samples, reach = [], self.architecture["neighbours"]
        for index in random.integers(len(self.cases), size=self.settings.batch):
            view, target = (self.cases[index][f"{self.sequence}_{part}"] for part in ("view", "target"))
            z = random.integers(len(view))
            around = np.arange(z - reach, z + reach + 1).clip(0, len(view) - 1)
            samples.append(np.concatenate([view[around], target[z : z + 1]]))
        pixel_mm = self.recipe.preprocessing.gland_pixel_mm
        x = torch.from_numpy(np.stack(samples)).to(self.training.device).float()
        side = round(self.settings.crop_mm / pixel_mm)
        x = augment.moved(x, side, turn=0.25, zoom=0.3, shift=14 / pixel_mm, bend=2.5 / pixel_mm)
        return augment.other_scanner(x[:, :-1], x[:, -1:]), x[:, -1:]

    def losses(self, network: nn.Module, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        logits, target = network(batch[0]), batch[1]
        loss = functional.binary_cross_entropy_with_logits(logits, target)
        yield "loss", loss + learning.dice_loss(logits.sigmoid(), target)[0] if self.quick else loss

    def validate(self, network: nn.Module, cases: Sequence[learning.Prepared]) -> Mapping[str, float]:
        """Dice on the network's own grid, before Chan-Vese. `evaluate` scores the pipeline."""
        view, target = f"{self.sequence}_view", f"{self.sequence}_target"
        scores = [
            learning.dice(networks.gland_probability(network, case[view]) > 0.5, case[target] > 0.5) or 0.0
            for case in cases
            if view in case
        ]
        return {"dice": float(np.mean(scores))} if scores else {}


class PatchTask(ProstateTask):
    epochs = PATCH_EPOCHS

    def __init__(self, recipe: ProstateRecipe, sequences: str, pixels: int, store: PatchStore) -> None:
        self.sequences, self.pixels, self.store, self.settings = sequences, pixels, store, store.settings
        steps = self.settings.steps or self.epochs * math.ceil(self.settings.patches / self.settings.batch)
        inputs = len(sequences.split("+")) * (1 + recipe.preprocessing.ratios)
        architecture = {"widths": self.settings.widths, "inputs": inputs}
        super().__init__(recipe, patch_network(sequences, pixels), architecture, steps, share=pixels / 16)

    def build(self, architecture: Mapping[str, Any]) -> nn.Module:
        return networks.build_patch(architecture)

    def begin(self, network: nn.Module) -> None:
        self.patches = self.store.patches(usable(self.training.cases, self.sequences), self.training)

    def batch(self, random: np.random.Generator) -> Batch:
        """A class with few patches is repeated, so that each step is balanced too."""
        groups = self.patches.by_class
        chosen = np.concatenate(
            [random.choice(one, -(-self.settings.batch // len(groups))) for one in groups]
        )
        channels, target = self._tensors(self.patches, chosen)
        x = augment.moved(torch.cat([channels, target], dim=1), self.pixels, turn=math.pi, zoom=0.25)
        x, target = x.split([channels.shape[1], target.shape[1]], dim=1)
        x = x * augment.spread(x, 0.15, x.shape[1]).exp() + augment.spread(x, 0.05, x.shape[1])
        return x + 0.02 * torch.randn_like(x), target

    def _tensors(self, patches: Any, chosen: Any) -> Batch:
        parts = [patches.channels[name][chosen] for name in self.sequences.split("+")]
        channels, classes = (
            torch.from_numpy(array).to(self.training.device)
            for array in (np.concatenate(parts, axis=1), patches.classes[chosen])
        )
        return channels.float(), learning.one_hot(classes, 1 + len(CLASSES))

    def losses(self, network: nn.Module, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        yield "loss", functional.cross_entropy(network(batch[0]), batch[1])

    def validate(self, network: nn.Module, cases: Sequence[learning.Prepared]) -> Mapping[str, float]:
        """AUC at the centres of a like draw, which is harder than a whole gland since it favours edges."""
        if not (held_out := usable(cases, self.sequences)):
            return {}
        patches = self.store.patches(held_out, self.training)
        channels, target = self._tensors(patches, slice(None))
        middle, half = channels.shape[-1] // 2, self.pixels // 2
        span = slice(middle - half, middle - half + self.pixels)
        found = torch.cat(
            [network(x).softmax(1)[..., half, half] for x in channels[..., span, span].split(64)]
        )
        truth = target[..., middle, middle]
        trained = self.recipe.classes(self.training.cases)[self.sequences]
        scores = {
            f"{name}_patch_auc": learning.auroc(found[:, value].cpu(), truth[:, value].cpu())
            for value, name in enumerate(CLASSES, start=1)
            if name in trained
        }
        return {name: score for name, score in scores.items() if score is not None}
