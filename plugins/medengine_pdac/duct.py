"""The pancreatic duct's diameter, by the sweep that measures the aorta."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from medengine import Grid, Image, Measurement, Measurer, Missing, Segmentation, ops
from medengine_pdac.verdict import UNTRAINED

# The sweep smooths by about a voxel, which would erase a duct that is two voxels wide.
FINER = 2.5
MOST_VOXELS = 8e6
MOST_PIECES = 5
LEAST_VOXELS = 12
LARGEST_ML = 150
# A thinner tube's section holds one or two voxels by chance, so its drawn width says little.
RESOLVED_VOXELS = 1.5
AVERAGED_MM = 7


class DuctSweep(Measurer):
    """The duct's diameter at right angles to its course. Each piece is swept, since a tumour may cut it."""

    name = "duct"

    def measure(self, segmentation: Segmentation, images: Mapping[str, Image]) -> Measurement:
        labels = segmentation.labels
        if "duct" not in labels.names:
            return _unmeasured(UNTRAINED.format("duct"))
        pieces = ops.components(labels.select("duct"), min_voxels=LEAST_VOXELS)[:MOST_PIECES]
        if pieces and pieces[0].volume_ml > LARGEST_ML:
            return _unmeasured(f"{pieces[0].volume_ml:.0f} ml was drawn, which is too much for a duct")
        if not (profiles := [profile for piece in pieces if (profile := self._sweep(piece.mask))]):
            return _unmeasured("no duct that is long and wide enough to sweep was drawn")
        diameters = [profile.equivalent_diameter_mm for profile in profiles]
        widest = max(np.convolve(one, np.ones(AVERAGED_MM) / AVERAGED_MM, "valid").max() for one in diameters)
        if widest < (least := RESOLVED_VOXELS * np.cbrt(labels.grid.voxel_volume_mm3)):
            return _unmeasured(f"the duct is thinner than {least:.1f} mm, which the model does not resolve")
        every = np.concatenate(diameters)
        values = {"max_diameter_mm": widest, "mean_diameter_mm": every.mean(), "length_mm": float(len(every))}
        tables = [{"piece": np.full(len(one), at), **one.table()} for at, one in enumerate(profiles, start=1)]
        table = {column: np.concatenate([part[column] for part in tables]) for column in tables[0]}
        return Measurement({"duct": values}, {"duct": table})

    def _sweep(self, mask: Image) -> ops.Profile | None:
        spacing, threads = mask.grid.spacing_mm, self.runtime.threads
        low, high = mask.grid.bounds_mm + np.array([[-2], [2]]) * spacing.max()
        step = max(np.cbrt(mask.grid.voxel_volume_mm3) / FINER, np.cbrt(np.prod(high - low) / MOST_VOXELS))
        fine = ops.resample(mask, Grid.covering(low, high, step), threads=threads)
        try:
            surface = ops.Surface.of(fine, threads)
            line = ops.centreline(surface, threads=threads)
        except ValueError:
            return None
        profile = ops.sweep(surface, line.points_mm, ostia=line.ostia, threads=threads)
        return profile[profile.measured] if profile.measured.sum() >= AVERAGED_MM else None


def _unmeasured(reason: str) -> Measurement:
    keys = ("max_diameter_mm", "mean_diameter_mm", "length_mm")
    return Measurement({"duct": dict.fromkeys(keys, Missing(reason))})
