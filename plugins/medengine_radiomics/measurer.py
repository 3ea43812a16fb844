"""The method's declaration and the form of its results. PyRadiomics loads only when it measures."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import metadata, util
from typing import Any, Literal

from pydantic import Field

from medengine import (
    Image,
    Labels,
    Measurement,
    Measurer,
    Missing,
    Runtime,
    Segmentation,
    Settings,
    UsageError,
)

INSTALL = "pip install --no-build-isolation pyradiomics==3.0.1"


class RadiomicsSettings(Settings):
    features: Literal["all", "shape"] = Field("all", description="all, or shape: none from the images")
    bin_width: float = Field(25, gt=0, description="the width of a grey level, in the image's units")


class Radiomics(Measurer):
    """PyRadiomics' LeastAxisLength and its other features, for each label."""

    name = "radiomics"
    Settings = RadiomicsSettings

    def __init__(self, settings: RadiomicsSettings, runtime: Runtime) -> None:
        if util.find_spec("radiomics") is None:
            raise UsageError(f"measurement=radiomics needs PyRadiomics, on Python 3.11: {INSTALL}")
        super().__init__(settings, runtime)

    def provenance(self) -> dict[str, Any]:
        return {"pyradiomics": metadata.version("pyradiomics")}

    def measure(self, segmentation: Segmentation, images: Mapping[str, Image]) -> Measurement:
        wanted = images if self.settings.features == "all" else {}
        scans = {name: image for name, image in wanted.items() if not isinstance(image, Labels)}
        labels = segmentation.labels
        values = {name: self._label(labels.select(name), scans) for name in labels.names}
        rows = [
            (label, source, name, None if isinstance(value, Missing) else value)
            for label, found in values.items()
            for source, features in found["features"].items()
            if not isinstance(features, Missing)
            for name, value in features.items()
        ]
        columns = ("label", "source", "feature", "value")
        table = {name: [row[place] for row in rows] for place, name in enumerate(columns)}
        return Measurement(values, {"radiomics": table})

    def _label(self, mask: Image, scans: Mapping[str, Image]) -> dict[str, Any]:
        from medengine_radiomics.features import intensity_features, shape_features

        shape = shape_features(mask)
        features = {
            name: intensity_features(mask, scan, self.settings.bin_width) for name, scan in scans.items()
        }
        return {
            "least_axis_length_mm": shape if isinstance(shape, Missing) else shape["shape_LeastAxisLength"],
            "features": {"mask": shape, **features},
        }
