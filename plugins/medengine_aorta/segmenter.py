"""The aorta and its three branches from a trained network: the bundled one, or a folder given as `model=`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

import medengine
from medengine import Grid, Image, InputError, Labels, Runtime, Segmentation, Segmenter, learning
from medengine_aorta.anatomy import LABELS
from medengine_aorta.training.preprocessing import AIR_HU, Preprocessing, resample_ct

if TYPE_CHECKING:
    from torch import Tensor, nn

BUNDLED = Path(__file__).with_name("model")
NETWORK = "segmenter"
# At 2 mm a chest fits whole. The limit bounds the memory of a model with finer voxels.
WINDOW_VOXELS = 160


class Network(Segmenter):
    """A 3D network on the chest's box: the bundled model, or one from `medengine train`."""

    name = "network"
    needs_images = ("ct", "lungs")
    labels = tuple(LABELS)

    class Settings(medengine.Settings):
        model: Path | None = Field(None, description="a model folder [the bundled model]")
        looks: int = Field(3, ge=1, le=8, description="on how many shifted grids a unet draws the vessel")

    def __init__(self, settings: Any, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self.model = learning.Model(settings.model or BUNDLED, "aorta")
        self.preprocessing = self.model.read("preprocessing", Preprocessing)
        labels, classes = self.model.card.labels, self.model.card.architecture.get(NETWORK, {}).get("classes")
        if (
            "aorta" not in labels
            or classes != len(labels) + 1
            or set(labels.values()) != set(range(1, classes))
        ):
            raise InputError(f"{self.model.folder}: the card's labels must name the aorta and each output")

    def provenance(self) -> dict[str, Any]:
        edge = self.model.card.notes.get("edge", "The edge follows the labels that the model was trained on.")
        return self.model.provenance() | {"edge": edge}

    @functools.cached_property
    def network(self) -> nn.Module:
        from medengine_aorta.training.networks import build

        return learning.for_inference(self.model.load(NETWORK, build), self.runtime.torch_device())

    def look(self, ct: Image, grid: Grid) -> Tensor:
        """The probability of each class (classes, z, y, x) on `grid`."""
        import torch

        hu = torch.from_numpy(resample_ct(ct, grid, self.runtime).array).to(self.runtime.torch_device())
        return classify(self.network, self.preprocessing, hu)

    def segment(self, images: Mapping[str, Image]) -> Segmentation:
        from medengine_aorta.chest import chest_bounds
        from medengine_aorta.looks import averaged

        ct, lungs = images["ct"], images["lungs"]
        assert isinstance(lungs, Labels)
        grid, channels = self.preprocessing.grid(chest_bounds(ct, lungs)), self.model.card.labels
        look = functools.partial(self.look, ct)
        # The paper's networks know only crops of one width.
        count = 1 if self.preprocessing.width_voxels else self.settings.looks
        classes = averaged(look(grid), grid, channels["aorta"], look, count).cpu().numpy()
        return as_segmentation({name: Image(classes[channel], grid) for name, channel in channels.items()})


def as_segmentation(probabilities: Mapping[str, Image]) -> Segmentation:
    """Each voxel gets its likeliest class. A branch that has no probabilities is named, and empty."""
    aorta = probabilities["aorta"]
    labels = np.zeros(aorta.grid.shape, np.uint8)
    drawn = {LABELS[name]: image.array for name, image in probabilities.items() if name in LABELS}
    highest = 1 - sum(drawn.values())
    for value, share in drawn.items():
        labels[share > highest] = value
        highest = np.maximum(highest, share)
    return Segmentation(Labels(labels, aorta.grid, LABELS), probabilities)


def classify(network: Any, preprocessing: Preprocessing, hu: Tensor) -> Tensor:
    """Hounsfield units (z, y, x) to the probability of each class (classes, z, y, x)."""

    def on_window(x: Tensor) -> Tensor:
        return network(learning.channels_last(preprocessing.channels(x))).contiguous().softmax(dim=1)

    window = preprocessing.slices, WINDOW_VOXELS, WINDOW_VOXELS
    return learning.predict(on_window, hu[None], window=window, multiple=network.multiple, fill=AIR_HU)
