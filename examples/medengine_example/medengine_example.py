"""A third-party plugin: one method of each kind, and a pipeline. It uses only medengine's public names."""

from collections.abc import Mapping

import numpy as np
from pydantic import Field

import medengine as me

API_VERSION = 1


class Threshold(me.Segmenter):
    """The tallest contrast-filled vessel, by thresholds."""

    name = "threshold"
    needs_images = ("ct",)
    labels = ("aorta", "artery")

    class Settings(me.Settings):
        low_hu: float = Field(160, description="blood is brighter than this")
        high_hu: float = Field(400, description="and darker than this")
        neck_mm: float = Field(9, gt=0, description="bridges with a smaller radius are cut")

    def segment(self, images: Mapping[str, me.Image]) -> me.Segmentation:
        from scipy import ndimage  # Every plugin loads on every run, so slow imports wait until here.

        ct = me.ops.resample(
            images["ct"], me.Grid.covering(*images["ct"].grid.bounds_mm, 2.0), antialias=True
        )
        blood = (ct.array > self.settings.low_hu) & (ct.array < self.settings.high_hu)
        cores, count = ndimage.label(ndimage.distance_transform_edt(blood, 2.0) > self.settings.neck_mm)
        if not count:
            raise me.CaseFailed("no_vessel", "no vessel with contrast was found")
        tallest = 1 + np.argmax([box[0].stop - box[0].start for box in ndimage.find_objects(cores)])
        near = ndimage.distance_transform_edt(cores != tallest, 2.0) < self.settings.neck_mm + 2
        return me.Segmentation(
            me.Labels((blood & near).astype(np.uint8), ct.grid, dict.fromkeys(self.labels, 1))
        )


class Centroid(me.Registrar):
    """The shift between the two images' centres of brightness."""

    name = "centroid"

    def register(
        self,
        fixed: me.Image,
        moving: me.Image,
        fixed_mask: me.Labels | None = None,
        moving_mask: me.Labels | None = None,
    ) -> me.Transform:
        from scipy import ndimage

        start, end = (
            image.grid.to_world(ndimage.center_of_mass(image.array - float(image.array.min())))
            for image in (fixed_mask or fixed, moving_mask or moving)
        )
        grid = me.Grid.covering(*fixed.grid.bounds_mm, 20.0)
        return me.Transform(grid, np.full((*grid.shape, 3), end - start, np.float32))


class Volume(me.Measurer):
    """Each label's volume."""

    name = "volume"

    def measure(self, segmentation: me.Segmentation, images: Mapping[str, me.Image]) -> me.Measurement:
        labels, values = segmentation.labels, {}
        for name in labels.names:
            volume_ml = labels.select(name).array.sum() * labels.grid.voxel_volume_mm3 / 1000
            values[f"{name}_ml"] = volume_ml or me.Missing(f"nothing is labelled {name}")
        return me.Measurement(values)


class Artery(me.Pipeline):
    """Diameter and narrowing of one artery, such as an iliac, on a CT cropped around it."""

    name = "artery"
    inputs = {"input": me.ImageInput("a contrast CT, cropped around the artery", "CT")}
    slots = {
        "segmentation": me.Slot(me.Segmenter, "threshold", images=("ct",), labels=("artery",)),
        "measurement": me.Slot(me.Measurer, "sweep", images=("ct",), labels=("artery",)),
    }

    class Settings(me.Settings):
        stenosis_percent: float = Field(50, gt=0, lt=100, description="a narrowing from this is a finding")

    def run(self, case: me.Case) -> me.Result:
        ct = case.inputs["input"]
        found = case.segment("segmentation", ct=ct)
        measured = case.measure("measurement", found, ct=ct)
        result = me.Result(measurements=dict(measured.values), tables=dict(measured.tables))
        result.images["mask"] = me.ops.resample(found.labels, ct.grid)
        if measured.profile is not None:
            diameters = measured.profile.equivalent_diameter_mm[10:-10]
            narrowing = 100 * (1 - np.nanmin(diameters) / np.nanmedian(diameters))
            result.measurements |= {"diameter_mm": np.nanmedian(diameters), "narrowing_percent": narrowing}
            if narrowing >= case.settings.stenosis_percent:
                result.findings.append(me.Finding("stenosis", "artery", f"Narrowed by {narrowing:.0f}%"))
        return result


@me.hookimpl
def medengine_segmentation() -> list[type[me.Segmenter]]:
    return [Threshold]


@me.hookimpl
def medengine_registration() -> list[type[me.Registrar]]:
    return [Centroid]


@me.hookimpl
def medengine_measurement() -> list[type[me.Measurer]]:
    return [Volume]


@me.hookimpl
def medengine_pipeline() -> list[type[me.Pipeline]]:
    return [Artery]
