"""The aorta and its three branches from a trained network: the bundled one, or a folder given as `model=`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, ValidationError

import medengine
from medengine import Image, InputError, Labels, Runtime, Segmentation, Segmenter, learning
from medengine_aorta.chest import chest_bounds
from medengine_aorta.training.preprocessing import AIR_HU, Preprocessing, resample_ct

if TYPE_CHECKING:
    from torch import Tensor, nn

BUNDLED = Path(__file__).with_name("model")
NETWORK = "segmenter"
LABELS = ("aorta", "brachiocephalic", "left_carotid", "left_subclavian")
# A chest fits whole. The limit bounds the memory on a scan whose lungs were taken to be far longer.
WINDOW_VOXELS = (256, 160, 160)


class Network(Segmenter):
    """A 3D network on the chest's box: the bundled model, or one from `medengine train`."""

    name = "network"
    needs_images = ("ct", "lungs")
    labels = LABELS

    class Settings(medengine.Settings):
        model: Path | None = Field(None, description="a model folder [the bundled model]")

    def __init__(self, settings: Any, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self.model = learning.Model(settings.model or BUNDLED, "aorta")
        self.preprocessing = preprocessing_of(self.model)
        if "aorta" not in self.model.card.labels:
            raise InputError(f"{self.model.folder}: the card's labels do not name the aorta")

    def provenance(self) -> dict[str, Any]:
        edge = self.model.card.notes.get("edge", "The edge follows the labels that the model was trained on.")
        return self.model.provenance() | {"edge": edge}

    @functools.cached_property
    def network(self) -> nn.Module:
        from medengine_aorta.training.networks import build

        return learning.for_inference(self.model.load(NETWORK, build), self.runtime.torch_device())

    def segment(self, images: Mapping[str, Image]) -> Segmentation:
        """A branch that the model does not draw is named, and empty."""
        import torch

        ct, lungs = images["ct"], images["lungs"]
        assert isinstance(lungs, Labels)
        grid = self.preprocessing.grid(chest_bounds(ct, lungs))
        hu = torch.from_numpy(resample_ct(ct, grid, self.runtime).array).to(self.runtime.torch_device())
        classes = classify(self.network, self.preprocessing, hu)
        channels = self.model.card.labels
        drawn = [classes[channels[name]] if name in channels else torch.zeros_like(hu) for name in LABELS]
        stack = torch.stack([classes[0], *drawn]).contiguous()
        best = stack.max(dim=0).indices.cpu().numpy().astype(np.uint8)
        return Segmentation(
            Labels(best, grid, {name: value for value, name in enumerate(LABELS, start=1)}),
            {name: Image(part, grid) for name, part in zip(LABELS, stack[1:].cpu().numpy(), strict=True)},
        )


def preprocessing_of(model: learning.Model) -> Preprocessing:
    try:
        return Preprocessing.model_validate(model.card.preprocessing)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        raise InputError(f"{model.folder}: the card's preprocessing has a wrong {key}") from None


def classify(network: Any, preprocessing: Preprocessing, hu: Tensor) -> Tensor:
    """Hounsfield units (z, y, x) to the probability of each class (classes, z, y, x)."""

    def on_window(x: Tensor) -> Tensor:
        return network(learning.channels_last(preprocessing.channels(x))).contiguous().softmax(dim=1)

    return learning.predict(on_window, hu[None], window=WINDOW_VOXELS, multiple=network.multiple, fill=AIR_HU)
