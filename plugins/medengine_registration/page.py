"""The pictures of a registration's report."""

from collections.abc import Iterator

import numpy as np
from markupsafe import Markup

from medengine import Array, Grid, Image, Transform, ops, report
from medengine_registration.match import sparse

PIXELS = 360
SHRUNK, KEPT, GROWN, FOLDED = (33, 102, 172), (247, 247, 247), (178, 24, 43), (255, 220, 0)
OVERLAY = "The fixed image is magenta and the moving one green, so what matches is grey."
JACOBIAN = (
    "The volume of a piece of tissue in the moving image, over its volume in the fixed one: "
    "blue is half or less, white the same, red double or more. Yellow marks folding."
)


def sections(
    transform: Transform, grid: Grid, fixed: Image | None, moving: Image | None
) -> Iterator[report.Section]:
    """Three planes through the middle of `grid`."""
    views = _views(grid, grid.bounds_mm.mean(axis=0))
    if fixed is not None and moving is not None:
        ours, theirs = _window(fixed), _window(moving)
        under = {
            name: report.grey(ops.resample(fixed, view, fill=ours[0]).array[0], *ours)
            for name, view in views.items()
        }
        for title, move in (("Before", Transform.from_matrix(np.eye(4), grid)), ("After", transform)):
            over = {name: move.warp(moving, view, fill=theirs[0]).array[0] for name, view in views.items()}
            pictures = {
                name: np.stack(
                    [under[name], report.grey(over[name], *theirs) * _inside(grid, view), under[name]], -1
                )
                for name, view in views.items()
            }
            yield _section(title, OVERLAY, pictures)
    volume = transform.jacobian()
    if volume.array.min() <= 0:
        views = _views(grid, volume.grid.to_world(np.unravel_index(volume.array.argmin(), volume.grid.shape)))
    maps = {
        name: _colours(ops.resample(volume, view, fill=1).array[0]) * _inside(grid, view)[..., None]
        for name, view in views.items()
    }
    yield _section("Jacobian", JACOBIAN, maps)


def _views(grid: Grid, through_mm: Array) -> dict[str, Grid]:
    middle, extent = grid.bounds_mm.mean(axis=0), np.ptp(grid.bounds_mm, axis=0) + grid.spacing_mm.min()
    views = {}
    for name, (right, down) in report.VIEWS.items():
        spanned = np.add(np.abs(right), np.abs(down)) > 0
        views[name] = report.plane(
            np.where(spanned, middle, through_mm), right, down, extent[spanned].max(), PIXELS
        )
    return views


def _inside(grid: Grid, view: Grid) -> Array:
    return grid.contains(view.centres_mm())[0]


def _window(image: Image) -> tuple[float, float]:
    values = image.array[sparse(image.grid)]
    above = values[values > values.min()]
    if not above.size or above.min() == above.max():
        return float(image.array.min()), float(image.array.max())
    low, high = np.percentile(above, (2, 99.5))
    return float(low), float(high)


def _colours(volume: Array) -> Array:
    doublings = np.log2(np.maximum(volume, 1e-3))
    colours = np.stack(
        [np.interp(doublings, (-1, 0, 1), ramp) for ramp in zip(SHRUNK, KEPT, GROWN, strict=True)], -1
    )
    colours[volume <= 0] = FOLDED
    return colours.astype(np.uint8)


def _section(title: str, text: str, pictures: dict[str, Array]) -> report.Section:
    figures = Markup().join(report.picture(pixels, name) for name, pixels in pictures.items())
    return report.Section(title, Markup('<p>{}</p><div class="figures">{}</div>').format(text, figures))
