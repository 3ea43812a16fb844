"""The aorta from a user's MONAI bundle: `segmentation=monai model=BUNDLE`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

import medengine
from medengine import Image, Labels, Runtime, Segmentation, Segmenter, learning
from medengine_aorta.pipeline import STRUCTURES
from medengine_aorta.segmenter import as_segmentation


class MonaiBundle(Segmenter):
    """The network of a MONAI bundle, on the chest's box."""

    name = "monai"
    needs_images = ("ct", "lungs")
    labels = ("aorta",)

    class Settings(medengine.Settings):
        model: Path = Field(description="the bundle's folder")

    def __init__(self, settings: Any, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self.bundle = learning.Bundle(settings.model, STRUCTURES)

    def provenance(self) -> dict[str, Any]:
        return {"model": "a MONAI bundle", "model_sha256": self.bundle.sha256}

    def segment(self, images: Mapping[str, Image]) -> Segmentation:
        from medengine_aorta.chest import chest_bounds

        ct, lungs = images["ct"], images["lungs"]
        assert isinstance(lungs, Labels)
        return as_segmentation(
            self.bundle.probabilities(ct, self.runtime.torch_device(), chest_bounds(ct, lungs))
        )
