"""How each of the three networks is trained: its samples, loss and optimiser."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from medengine import Array, Runtime, learning
from medengine_aorta.segmenter import NETWORK, classify
from medengine_aorta.training import sampling
from medengine_aorta.training.deepvox import Discriminator
from medengine_aorta.training.generated import generated_scans
from medengine_aorta.training.losses import hybrid_focal_loss, soft_label_loss
from medengine_aorta.training.networks import build
from medengine_aorta.training.patch import Patch
from medengine_aorta.training.sampling import Scan
from medengine_aorta.training.volumes import AXIS_STEP_MM, prepare_volume

if TYPE_CHECKING:
    from medengine_aorta.training.recipe import AortaRecipe

SCANS_ON_DEVICE = 64
COUNTED_MM = (170, 350)
GENERATED_SHARE = 0.05
WIDE_SHARE = 0.35
FINE_BLOCKS_EVERY = 4
FOCAL_WEIGHT = 5
GAN_RATE, GAN_BETAS = 2e-4, (0.5, 0.999)


class Batch(NamedTuple):
    image: Tensor
    target: Tensor
    drawn: Tensor


class AortaTask(learning.Task):
    def __init__(
        self, recipe: AortaRecipe, architecture: Mapping[str, Any], steps: int, **options: float
    ) -> None:
        super().__init__(NETWORK, architecture, steps, **options)
        self.recipe, self.settings = recipe, recipe.settings
        self.spacing_mm = np.array(recipe.preprocessing.spacing_mm)
        self.scan = functools.lru_cache(SCANS_ON_DEVICE)(lambda case: Scan.of(case, self.training.device))

    def build(self, architecture: Mapping[str, Any]) -> nn.Module:
        return build(architecture)

    def any_scan(self, random: np.random.Generator) -> Scan:
        return self.scan(self.training.cases[int(random.choice(len(self._shares), p=self._shares))])

    @functools.cached_property
    def _shares(self) -> Array:
        """A scan is drawn by the length of aorta in it, so that partial ones do not crowd out the chests."""
        lengths = np.array([len(case["axis"]) * AXIS_STEP_MM for case in self.training.cases])
        weights = lengths.clip(*COUNTED_MM) ** 2.0
        return np.asarray(weights / weights.sum())

    def stack(self, patches: Sequence[Patch], scans: Sequence[Scan]) -> Batch:
        classes = self.architecture["classes"]
        image = self.recipe.preprocessing.channels(torch.stack([patch.hu for patch in patches])[:, None])
        target = torch.stack([patch.target() for patch in patches])
        if classes < target.shape[1]:
            target = torch.stack([1 - target[:, 1], target[:, 1]], dim=1)
        drawn = torch.tensor(np.array([scan.drawn[: classes - 1] for scan in scans]), device=image.device)
        return Batch(learning.channels_last(image), target, drawn)

    def validate(self, network: nn.Module, cases: Sequence[learning.Prepared]) -> Mapping[str, float]:
        """Dice on the network's own grid, with any stray marks counted. `evaluate` scores the pipeline."""
        scores = []
        for case in cases:
            patch = sampling.whole(self.scan(case), self.spacing_mm)
            found = classify(network, self.recipe.preprocessing, patch.hu)[1] > 0.5
            scores.append(learning.dice(found.cpu().numpy(), (patch.distance_mm < 0).cpu().numpy()))
        known = [score for score in scores if score is not None]
        return {"dice": float(np.mean(known)), "lowest_dice": min(known)} if known else {}


class UNetTask(AortaTask):
    def begin(self, network: nn.Module) -> None:
        runtime, spacing = (
            Runtime(device="cpu", threads=torch.get_num_threads()),
            self.recipe.stored_spacing_mm,
        )
        self.generated = [
            Scan.of(prepare_volume(ct, labels, spacing, runtime), self.training.device)
            for ct, labels in generated_scans(self.settings.generated_chests)
        ]
        if self.recipe.start:
            # A few patches estimate the statistics far worse than the model already has them.
            for module in network.modules():
                module.training = not isinstance(module, nn.BatchNorm3d)

    def optimisers(self, network: nn.Module) -> Mapping[str, Optimizer]:
        rate = self.settings.learning_rate or (5e-4 if self.recipe.start else 3e-3)
        return {"loss": learning.Muon(network.parameters(), rate, weight_decay=0.06)}

    def batch(self, random: np.random.Generator) -> Batch:
        side, count = self.settings.patch_voxels or 96, self.settings.batch or 4
        # Patches of one size would let the deep layers rely on where the border is.
        if count > 1 and random.random() < WIDE_SHARE:
            side, count = side + 16, count // 2
        scans = [
            self.generated[random.integers(len(self.generated))]
            if self.generated and random.random() < GENERATED_SHARE
            else self.any_scan(random)
            for _ in range(count)
        ]
        return self.stack(
            [sampling.draw_patch(one, (side,) * 3, self.spacing_mm, random) for one in scans], scans
        )

    def losses(self, network: nn.Module, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        if self.recipe.start:
            # The finest blocks take half of a step's time to train, and have the least to learn.
            for block in (network.down[0], network.up[-1]):  # type: ignore[index]
                block.requires_grad_(self.step % FINE_BLOCKS_EVERY == 0)
        yield "loss", soft_label_loss(network(batch.image), batch.target, batch.drawn)


class PaperTask(AortaTask):
    """Whole slices with hard labels, and as many of them as the scan has unless `patch_voxels` says."""

    def batch(self, random: np.random.Generator) -> Batch:
        scans = [self.any_scan(random) for _ in range(self.settings.batch or 1)]
        slices = (
            self.settings.patch_voxels or math.ceil(max(scan.volume.shape[1] for scan in scans) / 16) * 16
        )
        shape = (slices, *[self.recipe.preprocessing.width_voxels or 128] * 2)
        batch = self.stack(
            [sampling.draw_slab(scan, shape, self.spacing_mm, random) for scan in scans], scans
        )
        aorta = (batch.target[:, 1] > 0.5).float()
        return batch._replace(target=torch.stack([1 - aorta, aorta], dim=1))


class DeepAAATask(PaperTask):
    def optimisers(self, network: nn.Module) -> Mapping[str, Optimizer]:
        return {"loss": Adam(network.parameters(), self.settings.learning_rate or 1e-3)}

    def losses(self, network: nn.Module, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        found = network(batch.image).float().contiguous().softmax(dim=1)
        yield "loss", learning.dice_loss(found, batch.target)[1]


class DeepVoxTask(PaperTask):
    def begin(self, network: nn.Module) -> None:
        self.helpers["discriminator"] = Discriminator(
            self.architecture["inputs"] + 1, self.architecture["widths"][0]
        )

    def optimisers(self, network: nn.Module) -> Mapping[str, Optimizer]:
        # The discriminator has no normalisation and diverges at the rates that suit a narrow generator.
        return {
            "generator": Adam(network.parameters(), self.settings.learning_rate or GAN_RATE, GAN_BETAS),
            "discriminator": Adam(self.helpers["discriminator"].parameters(), GAN_RATE, GAN_BETAS),
        }

    def losses(self, network: nn.Module, batch: Batch) -> Iterator[tuple[str, Tensor]]:
        def verdict(mask: Tensor) -> Tensor:
            pair = learning.channels_last(torch.cat([batch.image, mask], dim=1))
            return self.helpers["discriminator"](pair).float()

        logits = network(batch.image).float().contiguous()
        drawn = logits.softmax(dim=1)[:, 1:]
        fooled = (verdict(drawn) - 1).square().mean()
        yield "generator", fooled + FOCAL_WEIGHT * hybrid_focal_loss(logits, batch.target)
        on_true, on_drawn = verdict(batch.target[:, 1:]), verdict(drawn.detach())
        yield "discriminator", ((on_true - 1).square().mean() + on_drawn.square().mean()) / 2
