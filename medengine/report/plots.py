"""Line plots as SVG."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from medengine.grid import Array
from medengine.report.frame import render


def svg_path(points: ArrayLike, css: str, closed: bool = False) -> Markup:
    """A line through points (n, 2), with the CSS class `css`. It breaks where a point is NaN."""
    steps, pen = [], "M"
    for x, y in np.asarray(points, float).tolist():
        if math.isfinite(x + y):
            steps.append(f"{pen}{x:.1f} {y:.1f}")
        pen = "L" if math.isfinite(x + y) else "M"
    return Markup('<path class="{}" d="{}"/>').format(css, "".join(steps) + "Z" * bool(closed and steps))


@dataclass(frozen=True)
class Axes:
    """Places values in a box of SVG units whose top left corner is the origin. Labels lie outside the box."""

    x_range: tuple[float, float]
    y_range: tuple[float, float]
    width: float
    height: float

    def x(self, values: ArrayLike) -> Array:
        return (np.asarray(values, float) - self.x_range[0]) * self.width / np.ptp(self.x_range)

    def y(self, values: ArrayLike) -> Array:
        return (self.y_range[1] - np.asarray(values, float)) * self.height / np.ptp(self.y_range)

    def line(self, x: ArrayLike, y: ArrayLike, css: str) -> Markup:
        return svg_path(np.stack([self.x(x), self.y(y)], axis=1), css)

    def frame(self, x_label: str, y_label: str) -> Markup:
        """Grid lines, ticks and the names of the axes."""
        ticks = _ticks(*self.x_range, self.width / 70), _ticks(*self.y_range, self.height / 25)
        return render("medengine.report", "axes.html", axes=self, ticks=ticks, labels=(x_label, y_label))


def _ticks(low: float, high: float, most: float) -> list[float]:
    decade = 10 ** math.floor(math.log10((high - low) / most))
    step = next(decade * factor for factor in (1, 2, 5, 10) if (high - low) / (decade * factor) <= most)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
