"""What all of the report's figures share: the image behind them, and the places worth a look."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from medengine import Array, Image, ops, report
from medengine_aorta.anatomy import POSITIONS
from medengine_aorta.survey import Survey
from medengine_aorta.workup import Workup

SOFT_TISSUE_HU = (-160.0, 240.0)
# Shows a mask as mid grey on black.
MASK_WINDOW = (0.0, 2.2)
LEAST_FIELD_MM = 64


def fill(template: str, /, **values: Any) -> Markup:
    return report.render("medengine_aorta.report", template, **values)


def spoken(name: str) -> str:
    return name.replace("_", " ")


@dataclass(frozen=True)
class Place:
    row: int
    title: str
    key: str = ""
    """Its path under the result's measurements, if it has one."""
    number: int | None = None
    """Of a standard position."""


@dataclass(frozen=True, eq=False)
class Scene:
    survey: Survey
    image: Image
    """The CT, or else the mask."""
    window: tuple[float, float]

    @classmethod
    def of(cls, survey: Survey) -> Scene:
        inputs, values = survey.case.inputs, survey.result.measurements
        if "input" not in inputs:
            return cls(survey, Image(inputs["mask"].array > 0, inputs["mask"].grid), MASK_WINDOW)
        # Bright blood stays grey, so that the wall, a flap and calcium can be told from it.
        low, high = SOFT_TISSUE_HU
        return cls(
            survey, inputs["input"], (low, max(high, round(1.5 * (values["lumen_hu"] or 0) + 120, -1)))
        )

    @property
    def workup(self) -> Workup:
        return self.survey.workup

    @property
    def profile(self) -> ops.Profile:
        return self.workup.profile

    @property
    def rows(self) -> Array:
        return np.arange(self.workup.first, self.workup.last + 1)

    @property
    def window_text(self) -> str:
        if "input" not in self.survey.case.inputs:
            return "No CT was given: grey is the mask."
        return "Window {:.0f} to {:.0f} HU.".format(*self.window)

    @functools.cached_property
    def field_mm(self) -> float:
        """The side of every cross-section, so that all have one scale."""
        widest = np.nan_to_num(self.workup.thoracic.max_diameter_mm).max()
        return float(max(LEAST_FIELD_MM, np.ceil(widest + 26)))

    def pixels(self, view: report.View, count: int) -> Array:
        return report.grey(view.sample(self.image, count, fill=self.window[0]), *self.window)

    @functools.cached_property
    def positions(self) -> list[Place]:
        return [
            Place(row, spoken(name), f"positions.{name}", POSITIONS.index(name) + 1)
            for name, row in self.workup.position_rows.items()
            if isinstance(row, int)
        ]

    @functools.cached_property
    def widest(self) -> list[Place]:
        """The widest measured section of each segment, and any other section that a finding rests on."""
        result, places = self.survey.result, {}
        for name, span in self.workup.spans.items():
            if self.profile.measured[span].any():
                row = span.start + int(np.nanargmax(self.profile.max_diameter_mm[span]))
                whole = result.measurements["segments"][name]["max_diameter_mm"] is not None
                places[row] = Place(row, f"widest {'' if whole else 'measured '}{name}", f"segments.{name}")
        for finding, row in self.survey.finding_rows.items():
            places.setdefault(row, Place(row, f"{spoken(finding.code)}, {finding.where}"))
        return list(places.values())

    @functools.cached_property
    def flagged(self) -> list[Place]:
        """The middle of each flagged stretch."""
        return [
            Place(int(np.median(rows)), f"flag: {spoken(flag.code)}")
            for flag, rows in self.survey.flagged_rows.items()
        ]

    @functools.cached_property
    def notes(self) -> Array:
        """For each row, why it is withheld or flagged; otherwise empty text."""
        notes = np.full(len(self.profile), "", object)
        for flag, rows in self.survey.flagged_rows.items():
            notes[max(rows[0] - 1, 0) : rows[-1] + 2] = flag.message
        return np.where(self.workup.reasons != "", self.workup.reasons, notes)
