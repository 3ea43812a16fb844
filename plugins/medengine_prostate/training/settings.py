"""The keys of `medengine train plugin=prostate`. The defaults are the paper's."""

import itertools
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

import medengine
from medengine_prostate.names import SEQUENCES, combination
from medengine_prostate.preprocessing import Preprocessing

Listed = BeforeValidator(lambda value: str(value).split(",") if isinstance(value, str | int) else value)
Widths = Annotated[
    tuple[Annotated[int, Field(ge=1, le=1024)], ...], Listed, Field(min_length=1, max_length=6)
]
PatchSizes = Annotated[tuple[Annotated[int, Field(ge=5, le=63)], ...], Listed, Field(min_length=1)]


class GlandSettings(medengine.Settings):
    widths: Widths = Field((32, 64, 128, 256, 512), description="the channels of each level")
    neighbours: int = Field(0, ge=0, le=3, description="slices on either side that the network also sees")
    crop_mm: float = Field(128, ge=48, le=256, description="the side of a training sample")
    batch: int = Field(8, ge=2, le=256, description="slices in a step")
    steps: int | None = Field(
        None, ge=1, description="for T2, and for any sequence that starts cold [20 epochs]"
    )


class LesionSettings(medengine.Settings):
    widths: Widths = Field((32, 64), description="the channels of each level")
    patch_pixels: PatchSizes = Field((11, 21), description="a network is trained for each size")
    patches: int = Field(3500, ge=30, le=100_000, description="how many training patches are drawn")
    batch: int = Field(32, ge=2, le=1024, description="patches in a step")
    steps: int | None = Field(None, ge=1, description="for each network [30 epochs]")


class TrainingSettings(medengine.Settings):
    sequences: Annotated[tuple[str, ...], Listed, Field(min_length=1)] = Field(
        ("adc+dwi", "t2", "adc", "dwi"),
        description="combinations to train patch networks for, or all; run uses the first",
    )
    schedule: Literal["paper", "quick"] = Field(
        "paper",
        description="paper, or quick: a higher rate on a cosine, Dice loss, and glands that start warm",
    )
    preprocessing: Preprocessing = Preprocessing.model_validate({})
    gland: GlandSettings = GlandSettings.model_validate({})
    lesions: LesionSettings = LesionSettings.model_validate({})

    @field_validator("sequences")
    @classmethod
    def _spelt(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        if given == ("all",):
            sets = (one for size in (1, 2, 3) for one in itertools.combinations(SEQUENCES, size))
            given = ("adc+dwi", *map("+".join, sets))
        return tuple(dict.fromkeys(map(combination, given)))


SMALL: dict[str, Any] = {
    "schedule": "quick",
    "preprocessing.field_mm": 120,
    "preprocessing.gland_pixel_mm": 1.5,
    "preprocessing.ratios": True,
    "gland.widths": (16, 16, 32, 48, 64),
    "gland.neighbours": 2,
    "gland.crop_mm": 96,
    "gland.steps": 2500,
    "lesions.widths": (16, 32),
    "lesions.steps": 500,
}
