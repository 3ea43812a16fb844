"""The orthogonal-plane sweep as a measurement method."""

from __future__ import annotations

from collections.abc import Mapping

from medengine import CaseFailed, Image, Measurement, Measurer, Runtime, Segmentation, ops


class Sweep(Measurer):
    """Area and diameters every millimetre, at right angles to the centreline of the first label."""

    name = "sweep"

    def measure(self, segmentation: Segmentation, images: Mapping[str, Image]) -> Measurement:
        name, threads = next(iter(segmentation.labels.names)), self.runtime.threads
        vessel = segmentation.probabilities.get(name) or segmentation.labels.select(name)
        try:
            surface = ops.Surface.of(vessel, threads)
            line = segmentation.centrelines.get(name) or ops.centreline(surface, threads=threads)
        except ValueError as error:
            raise CaseFailed("no_vessel", f"{name} cannot be swept: {error}") from error
        profile = self.along(surface, line, self.runtime)
        return Measurement(tables={"profile": profile.table()}, profile=profile)

    @staticmethod
    def along(surface: ops.Surface, line: ops.Centreline, runtime: Runtime) -> ops.Profile:
        return ops.sweep(
            surface, line.points_mm, ostia=line.ostia, threads=runtime.threads, device=runtime.kernel_device
        )
