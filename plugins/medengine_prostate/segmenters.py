"""The two segmentation methods. Both read one model folder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field, field_validator

import medengine
from medengine import (
    Flag,
    Image,
    Labels,
    Runtime,
    Segmentation,
    Segmenter,
    UsageError,
    learning,
    ops,
)
from medengine_prostate.names import CLASSES, combination, gland_network, patch_network
from medengine_prostate.preprocessing import Preprocessing, as_labels, widened

if TYPE_CHECKING:
    from torch import nn

BUNDLED = Path(__file__).with_name("model")
MAP_MARGIN_MM = 3.0


class ModelSettings(medengine.Settings):
    model: Path | None = Field(None, description="a model folder from medengine train")


class Notes(medengine.Settings):
    """What a card says about the patch networks."""

    patch_pixels: list[int]
    classes: dict[str, list[str]]
    """By combination of sequences, the classes that had examples. The first combination is the default."""
    untrained: dict[str, list[str]]


class Trained(Segmenter):
    def __init__(self, settings: Any, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self.model = learning.Model(settings.model or BUNDLED, "prostate")
        self.preprocessing = self.model.read("preprocessing", Preprocessing)
        self.notes = self.model.read("notes", Notes)
        self._networks: dict[str, nn.Module] = {}

    def provenance(self) -> dict[str, Any]:
        return self.model.provenance()

    def network(self, name: str, build: Callable[[Mapping[str, Any]], nn.Module]) -> nn.Module:
        device = self.runtime.torch_device()
        if name not in self._networks:
            self._networks[name] = learning.for_inference(self.model.load(name, build), device)
        return self._networks[name]


class GlandNetworks(Trained):
    """The prostate on T2, ADC or DWI, by that sequence's U-Net and seeded Chan-Vese."""

    name = "prostate_gland"
    labels = ("gland",)

    class Settings(ModelSettings):
        stop_drop: float = Field(
            0.45,
            gt=0,
            le=1,
            description="stop growing when new pixels are this much less likely than the region",
        )

    def segment(self, images: Mapping[str, Image]) -> Segmentation:
        from medengine_prostate.gland import find_gland
        from medengine_prostate.networks import build_gland

        sequence, image = next(iter(images.items()))
        if sequence != "t2" and gland_network(sequence) not in self.model.card.architecture:
            return Segmentation(as_labels(Image(np.zeros(image.grid.shape, bool), image.grid)))
        network = self.network(gland_network(sequence), build_gland)
        return Segmentation(find_gland(network, self.preprocessing, image, self.settings.stop_drop))


class PatchNetworks(Trained):
    """Prostate lesions and their aggressiveness, by the mean of U-Nets on small patches."""

    name = "prostate_patches"
    needs_images = ("gland",)

    class Settings(ModelSettings):
        sequences: str | None = Field(None, description="one of the model's combinations [its first]")
        patch_pixels: int | None = Field(None, description="use only the network of this patch size [all]")
        threshold: float = Field(0.5, gt=0, lt=1, description="the probability from which a pixel is lesion")
        min_volume_ml: float = Field(0.05, ge=0, description="smaller pieces are not lesions")

        @field_validator("sequences")
        @classmethod
        def _spelt(cls, text: str | None) -> str | None:
            return text and combination(text)

    def __init__(self, settings: Any, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self.sequences: str = settings.sequences or next(iter(self.notes.classes), "")
        self.sizes = [settings.patch_pixels] if settings.patch_pixels else self.notes.patch_pixels
        for key, held in (("sequences", self.notes.classes), ("patch_pixels", self.notes.patch_pixels)):
            if (asked := getattr(settings, key)) is not None and asked not in held:
                raise UsageError(f"{key}={asked}: the model has {', '.join(map(str, held)) or 'none'}")

    def provenance(self) -> dict[str, Any]:
        return super().provenance() | {"sequences": self.sequences}

    def segment(self, images: Mapping[str, Image]) -> Segmentation:
        """The labels name only the classes that were trained."""
        from medengine_prostate.lesions import draw_lesions
        from medengine_prostate.networks import build_patch, stitched

        if obstacle := self._obstacle(images):
            grid = images["gland"].grid
            nothing = Labels(np.zeros(grid.shape, np.uint8), grid, {})
            return Segmentation(nothing, flags=(Flag("lesions_not_scored", obstacle),))
        channels, gland = self.preprocessing.patch_channels(images, self.sequences)
        networks = {
            size: self.network(patch_network(self.sequences, size), build_patch) for size in self.sizes
        }
        mean = np.mean([stitched(network, channels, size) for size, network in networks.items()], axis=0)
        mean *= widened(gland, MAP_MARGIN_MM)
        trained = self.notes.classes[self.sequences]
        maps = {name: Image(mean[1 + CLASSES.index(name)], gland.grid) for name in trained}
        maps = {name: ops.resample(image, images["gland"].grid) for name, image in maps.items()}
        labels = draw_lesions(maps, images["gland"], self.settings.threshold, self.settings.min_volume_ml)
        return Segmentation(labels, maps)

    def _obstacle(self, images: Mapping[str, Image]) -> str | None:
        if not self.notes.classes.get(self.sequences):
            return f"the model is untrained for lesions on {self.sequences}: no training case had one"
        if lacking := [name for name in self.sequences.split("+") if name not in images]:
            usable = [
                one for one, held in self.notes.classes.items() if held and {*one.split("+")} <= {*images}
            ]
            other = f", or lesion_segmentation.sequences={usable[0]}" if usable else ""
            return f"lesions need {' and '.join(f'{name}=' for name in lacking)}{other}"
        return None
