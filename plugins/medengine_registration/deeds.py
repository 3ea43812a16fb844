"""DEEDS (Heinrich et al. 2013) as a registration method: its settings, schedules and verdict."""

from dataclasses import dataclass
from typing import Literal

from pydantic import Field

import medengine
from medengine import Image, Labels, Registrar, Transform


@dataclass(frozen=True)
class Level:
    """One discrete search, on voxels `shrink` times the working size. The other sizes are in those voxels."""

    shrink: int
    spacing: int
    """Between control points."""
    radius: int
    """Steps to each side."""
    step: int = 1


SCHEDULES = {
    "fast": (Level(4, 3, 5), Level(2, 5, 7), Level(2, 4, 3), Level(2, 3, 2)),
    "paper": (Level(1, 8, 8, 5), Level(1, 7, 7, 4), Level(1, 6, 6, 3), Level(1, 5, 5, 2), Level(1, 4, 4, 1)),
}


class DeedsSettings(medengine.Settings):
    schedule: Literal["fast", "paper"] = Field(
        "fast", description="fast (coarse voxels, for the refinement to finish) or paper (its five levels)"
    )
    levels: int | None = Field(None, ge=1, le=5, description="run only the finest so many levels [all]")
    regularisation: float = Field(1.6, gt=0, le=1000, description="the search's weight on a smooth field")
    refine: bool = Field(True, description="follow the discrete search with a continuous refinement")
    smoothness: float = Field(1.0, gt=0, le=1000, description="the refinement's weight on a smooth field")
    voxel_mm: float | None = Field(None, gt=0, description="the working voxel size [about the images' own]")

    @property
    def search(self) -> tuple[Level, ...]:
        return SCHEDULES[self.schedule][-(self.levels or 0) :]


class Deeds(Registrar):
    """Deformable, symmetric registration across contrasts, grids and fields of view."""

    name = "deeds"
    Settings = DeedsSettings

    def register(
        self, fixed: Image, moving: Image, fixed_mask: Labels | None = None, moving_mask: Labels | None = None
    ) -> Transform:
        """A mask limits the match to what lies in and just around it."""
        from medengine_registration.symmetric import register

        return register((fixed, moving), (fixed_mask, moving_mask), self.settings, self.runtime)
