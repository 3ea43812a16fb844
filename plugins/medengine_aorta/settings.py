"""The aorta pipeline's settings, with the one table of clinical thresholds."""

import datetime
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from medengine import Settings


class Thresholds(Settings):
    """The 2022 ACC/AHA guideline's, unless a description names another source."""

    ascending_dilated_mm: float = Field(40, gt=0, description="root and ascending: dilated from")
    ascending_aneurysm_mm: float = Field(45, gt=0, description="root and ascending: aneurysm from")
    surgical_mm: float = Field(55, gt=0, description="root and ascending: the usual surgical threshold")
    arch_dilated_mm: float = Field(40, gt=0, description="arch: dilated from (ours, as the ascending)")
    arch_aneurysm_mm: float = Field(45, gt=0, description="arch: aneurysm from (ours, as the ascending)")
    descending_dilated_mm: float = Field(35, gt=0, description="descending: dilated from (Copenhagen study)")
    descending_aneurysm_mm: float = Field(45, gt=0, description="descending: aneurysm from (ours)")
    ratio: float = Field(
        1.5, gt=1, description="aneurysm from this many times the adjacent aorta (the paper)"
    )
    rapid_mm_in_a_year: float = Field(5, gt=0, description="rapid growth within one year")
    rapid_mm_per_year: float = Field(3, gt=0, description="rapid growth per year, over two years or more")
    noise_mm: float = Field(1.5, ge=0, description="a smaller change is within measurement noise (ours)")
    size_index_cm_m2: tuple[float, ...] = Field((2.75, 4.25), description="risk steps of diameter / BSA")
    height_index_cm_m: tuple[float, ...] = Field((2.43, 3.17, 4.06), description="of diameter / height")
    area_index_cm2_m: tuple[float, ...] = Field((10,), description="of area / height")

    @field_validator("size_index_cm_m2", "height_index_cm_m", "area_index_cm2_m", mode="before")
    @classmethod
    def _steps(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) else value

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        for segment in ("ascending", "arch", "descending"):
            dilated, aneurysm = self.of(segment)
            if dilated > aneurysm:
                raise ValueError(
                    f"{segment}_dilated_mm ({dilated}) is above {segment}_aneurysm_mm ({aneurysm})"
                )
        return self

    def of(self, segment: str) -> tuple[float, float]:
        """Dilated from, and aneurysm from."""
        return getattr(self, f"{segment}_dilated_mm"), getattr(self, f"{segment}_aneurysm_mm")


class AortaSettings(Settings):
    height_cm: float | None = Field(
        None, ge=50, le=260, description="the patient's height, else the header's"
    )
    weight_kg: float | None = Field(None, ge=3, le=400, description="the patient's weight, else the header's")
    date: datetime.date | None = Field(
        None, exclude=True, description="the scan's date as YYYY-MM-DD, else the header's"
    )
    prior_date: datetime.date | None = Field(None, exclude=True, description="the date of prior=")
    trust_shape: bool = Field(
        False, description="measure sections that look like a leak, once you have looked"
    )
    export: tuple[Literal["markups", "mesh", "dicom"], ...] = Field(
        (), description="further files, with commas between: markups, mesh, dicom"
    )
    thresholds: Thresholds = Thresholds.model_validate({})

    @field_validator("export", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @field_validator("date", "prior_date", mode="before")
    @classmethod
    def _iso_date(cls, value: Any) -> Any:
        """pydantic alone would take 20240131 for a count of seconds."""
        try:
            return datetime.date.fromisoformat(str(value)) if isinstance(value, str | int) else value
        except ValueError:
            raise ValueError("write the date as YYYY-MM-DD") from None
