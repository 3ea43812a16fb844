"""Slices as pictures inside a page."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import PIL.Image
from markupsafe import Markup
from numpy.typing import ArrayLike

from medengine import ops
from medengine.grid import Array, Grid
from medengine.image import Image, Labels
from medengine.report.frame import Section
from medengine.result import Result

COLOURS = ((255, 196, 0), (0, 200, 255), (255, 70, 110), (120, 230, 120))
# The world directions of a picture's right and down, as radiologists view each plane.
VIEWS = {
    "axial": ((1, 0, 0), (0, 1, 0)),
    "coronal": ((1, 0, 0), (0, 0, -1)),
    "sagittal": ((0, 1, 0), (0, 0, -1)),
}


def plane(centre_mm: ArrayLike, right: ArrayLike, down: ArrayLike, size_mm: float, pixels: int) -> Grid:
    """A square, one-slice grid around a point, spanned by two unit vectors."""
    affine = np.eye(4)
    across, along = np.asarray(right, float), np.asarray(down, float)
    affine[:3, :3] = np.stack([np.cross(across, along), along, across], axis=1) * size_mm / pixels
    affine[:3, 3] = np.asarray(centre_mm) - (across + along) * size_mm * (pixels - 1) / pixels / 2
    return Grid((1, pixels, pixels), affine)


def grey(values: Array, low: float, high: float) -> Array:
    """Window values to 8 bits."""
    return (np.clip((values - low) / ((high - low) or 1), 0, 1) * 255 + 0.5).astype(np.uint8)


def outline(pixels: Array, labels: Array) -> Array:
    """A grey picture in colour, with the edge of each label drawn on it."""
    colour = np.repeat(pixels[..., None], 3, axis=-1)
    around = np.pad(labels, 1, mode="edge")
    sides = around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]
    edge = (labels > 0) & np.any([side != labels for side in sides], axis=0)
    colour[edge] = np.array(COLOURS)[(labels[edge] - 1) % len(COLOURS)]
    return colour


def data_url(pixels: Array, quality: int = 88) -> str:
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, "JPEG", quality=quality, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def picture(pixels: Array, caption: str) -> Markup:
    figure = Markup('<figure><img src="{0}" alt="{1}"><figcaption>{1}</figcaption></figure>')
    return figure.format(data_url(pixels), caption)


def overview(inputs: Mapping[str, Any], result: Result) -> Iterator[Section]:
    """The report of a pipeline that brings none: its mask on the first image, in three planes."""
    scan = next((image for image in inputs.values() if type(image) is Image), None)
    mask = result.images.get("mask")
    if scan is None or not isinstance(mask, Labels) or (box := mask.nonzero_box()) is None:
        return
    inside = np.argwhere(mask.array[box])
    centre = mask.grid[box].to_world(inside[len(inside) // 2])
    size_mm = 2 * float(np.abs(mask.grid[box].bounds_mm - centre).max()) + 40
    low, high = (-160, 240) if scan.array[box].min() < 0 else np.percentile(scan.array[box], (0.5, 99.5))
    pictures = []
    for name, (right, down) in VIEWS.items():
        view = plane(centre, right, down, size_mm, 384)
        pixels = grey(ops.resample(scan, view, fill=low).array[0], low, high)
        pictures.append(picture(outline(pixels, ops.resample(mask, view).array[0]), name))
    yield Section("Outlines", Markup('<div class="figures">{}</div>').format(Markup().join(pictures)))
