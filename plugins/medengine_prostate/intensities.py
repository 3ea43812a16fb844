"""The default of the measurement slot."""

from collections.abc import Mapping

import numpy as np

from medengine import Image, Measurement, Measurer, Segmentation, learning, ops


class Intensities(Measurer):
    """The mean and standard deviation of each image in each label, in the image's own units."""

    name = "prostate_intensities"

    def measure(self, segmentation: Segmentation, images: Mapping[str, Image]) -> Measurement:
        labels, rows = segmentation.labels, []
        for sequence, image in images.items():
            array = ops.resample(image, labels.grid, fill=np.nan).array
            for name in labels.names:
                values = array[labels.select(name).array & np.isfinite(array)]
                spread = {"mean": float(values.mean()), "sd": float(values.std())} if values.size else {}
                rows.append({"label": name, "sequence": sequence, "voxels": values.size} | spread)
        return Measurement(tables={"intensities": learning.columns(rows)})
