"""The keys of `medengine train plugin=pdac`. The defaults are the paper's, where it gives any."""

from typing import Literal, Self

from pydantic import Field, model_validator

from medengine_pdac.names import Variant
from medengine_pdac.pipeline import PhaseSettings


class TrainingSettings(PhaseSettings):
    variant: Variant | Literal["all"] | None = Field(
        None,
        description="ensemble, early, late, slow, none, single or all [ensemble; with one phase, single]",
    )
    steps: int = Field(40_000, ge=1, description="for each network")
    spacing_mm: float = Field(1.0, ge=0.25, le=8, description="the working voxel size")
    patch_voxels: int = Field(96, ge=8, le=256, description="the side of a sample, and of a window in use")
    batch: int = Field(4, ge=1, le=64, description="samples in a step")
    width: int = Field(16, ge=2, le=64, description="channels of the first level; each further one doubles")
    downsamplings: int = Field(4, ge=1, le=5, description="the depth of the U-Nets")
    matching: bool = Field(
        False, description="start late and slow fields from the features' best shift, for short trainings"
    )
    optimiser: Literal["sgd", "adam"] = Field("sgd", description="sgd or adam")
    learning_rate: float = Field(0.005, gt=0, le=1, description="the start of the cosine schedule")

    @model_validator(mode="after")
    def _patch_fits(self) -> Self:
        # The networks that find the fields halve the deepest features once more.
        if self.patch_voxels % (multiple := 2 ** (self.downsamplings + 1)) or self.patch_voxels == multiple:
            raise ValueError(
                f"patch_voxels must be a multiple of {multiple}, and more than it, at this depth"
            )
        return self


SMALL = {
    "steps": 1200,
    "spacing_mm": 2.0,
    "patch_voxels": 32,
    "batch": 2,
    "width": 8,
    "downsamplings": 2,
    "matching": True,
    "optimiser": "adam",
    "learning_rate": 0.01,
}
