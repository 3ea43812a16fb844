"""A plane through the patient as a figure, with orientation letters, a scale and lines drawn over it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from medengine import curves, ops
from medengine.grid import Array, Grid
from medengine.image import Image
from medengine.report.frame import render
from medengine.report.pictures import VIEWS, data_url
from medengine.report.plots import svg_path

# For the world axis that a plane most nearly faces, the view whose orientation it takes.
FACING = np.array([VIEWS[name] for name in ("sagittal", "coronal", "axial")], float)
# A direction gets a second letter where it leans this far towards another axis.
SECOND_LETTER = 0.35


def upright_axes(normals: ArrayLike) -> Array:
    """Right and down (..., 2, 3) within planes, as close as can be to the nearest standard view."""
    normal = curves.unit(np.asarray(normals, float))
    standard = FACING[np.abs(normal).argmax(axis=-1)]
    right, down = standard[..., 0, :], standard[..., 1, :]
    normal = normal * np.sign(np.sum(np.cross(right, down) * normal, axis=-1, keepdims=True))
    right = curves.unit(np.cross(down, normal))
    return np.stack([right, np.cross(normal, right)], axis=-2)


def direction_letters(direction: ArrayLike) -> str:
    """Such as "L" for the patient's left, or "AS" for anterior and somewhat superior."""
    parts = sorted(
        zip(np.asarray(direction).tolist(), ("RL", "AP", "IS"), strict=True), key=lambda p: -abs(p[0])
    )
    return "".join(letters[part > 0] for part, letters in parts[:2] if abs(part) > SECOND_LETTER)


@dataclass(frozen=True, eq=False)
class View:
    """Drawings over it are in millimetres to the right of and below its centre."""

    centre_mm: Array
    axes: Array
    """(2, 3): the world directions of right and down."""
    size_mm: tuple[float, float]
    """Width and height."""

    @property
    def letters(self) -> list[str]:
        """At the left, right, top and bottom edge."""
        return [direction_letters(sign * axis) for axis in self.axes for sign in (-1, 1)]

    def flat(self, points_mm: ArrayLike) -> Array:
        """World points (..., 3) as drawing coordinates (..., 2)."""
        return np.asarray((np.asarray(points_mm) - self.centre_mm) @ self.axes.T)

    def sample(self, image: Image, pixels: int, fill: float = 0) -> Array:
        """The image in this plane, `pixels` wide."""
        shape = np.array([pixels, max(round(pixels * self.size_mm[1] / self.size_mm[0]), 2)])
        right, down = steps = self.axes * (self.size_mm / shape)[:, None]
        (a, b, c), (d, e, f) = self.axes.tolist()
        affine = np.eye(4)
        corner = self.centre_mm - (shape - 1) / 2 @ steps
        affine[:3] = np.transpose([(b * f - c * e, c * d - a * f, a * e - b * d), down, right, corner])
        return np.asarray(ops.resample(image, Grid((1, *shape[::-1]), affine), fill=fill, threads=1).array[0])

    def outline(self, mask: Image, css: str = "outline", pixels: int = 200) -> Markup:
        """The edge of a mask of zeros and ones, or of probabilities."""
        from skimage.measure import find_contours

        values = self.sample(Image(mask.array, mask.grid), pixels)
        lines = [(line + 0.5) / values.shape - 0.5 for line in find_contours(values, 0.5)]
        return Markup().join(svg_path(line[:, ::-1] * self.size_mm, css) for line in lines)

    def figure(self, picture: Array | Markup, drawing: Markup, caption: str, text_size: float = 1) -> Markup:
        """`picture` is 8-bit pixels that fill the view, or SVG."""
        url = None if isinstance(picture, Markup) else data_url(picture)
        width = self.size_mm[0]
        return render(
            "medengine.report",
            "view.html",
            view=self,
            url=url,
            drawing=drawing if url else picture + drawing,
            caption=caption,
            em=round(text_size * width / 20, 2),
            scale_mm=max([1] + [length for length in (5, 10, 20, 50, 100) if length < width / 4]),
        )
