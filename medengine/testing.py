"""For plugin authors' test suites: phantoms with known sizes, and checks of the contract that a stage keeps.

A check raises AssertionError, or the engine's own PluginError, naming what is wrong.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from medengine import curves, io, learning, ops
from medengine.case import Case
from medengine.engine import Engine
from medengine.grid import Grid
from medengine.image import Image, Labels
from medengine.pipeline import Pipeline
from medengine.result import Result, plain
from medengine.runtime import Runtime
from medengine.settings import flatten, pick
from medengine.stages import Measurement, Measurer, Method, Registrar, Segmentation, Segmenter
from medengine.transform import Transform
from medengine.tube import Tube

__all__ = [
    "Tube",
    "check_measurer",
    "check_pipeline",
    "check_registrar",
    "check_segmenter",
    "reoriented",
    "vessel",
]


def vessel(
    diameter_mm: float = 24, *, name: str = "vessel", spacing_mm: ArrayLike = 1.5, shift_mm: ArrayLike = 0
) -> tuple[Image, Labels]:
    """A CT and its labels: a curved, round vessel of 300 HU in a body of 40 HU."""
    z = np.linspace(-45, 45, 200)
    points = curves.evenly(np.stack([z**2 / 200, z / 8, z], axis=1), 0.5) + np.asarray(shift_mm)
    sizes = np.full(len(points), float(diameter_mm))
    grid = Grid.covering((-60, -60, -75), (60, 60, 75), spacing_mm)
    distance = Tube(points, sizes, sizes).distance_mm(grid)
    hu = 40 + 260 * np.clip(0.5 - distance / grid.spacing_mm.mean(), 0, 1)
    world = grid.centres_mm()
    hu[np.linalg.norm((world - shift_mm) / (50, 45, 66), axis=-1) > 1] = -1000
    return Image(np.rint(hu).astype(np.int16), grid), Labels((distance < 0).astype(np.uint8), grid, {name: 1})


def reoriented(image: Image, order: tuple[int, ...] = (2, 0, 1), flips: tuple[int, ...] = (-1, 1, -1)) -> Any:
    """The same voxels in the same places, stored with the axes in another order and direction."""
    array = image.array.transpose(order)
    turned = replace(image, array=array, grid=Grid(array.shape, image.grid.affine[:, [*order, 3]]))
    flipped = turned[tuple(slice(None, None, step) for step in flips)]
    return replace(flipped, array=flipped.array.copy())


def check_segmenter(method: type[Segmenter], images: Mapping[str, Image], **settings: Any) -> Segmentation:
    """It names its labels, leaves its input alone, and draws the same however the axes are stored."""
    case = _case(method, settings)
    found, again = (case.segment("slot", **_frozen(images, turn)) for turn in (False, True))
    for name, image in found.probabilities.items():
        assert 0 <= image.array.min() <= image.array.max() <= 1 + 1e-5, f"{name}'s probabilities leave 0 to 1"
    assert found.labels.array.any(), f"{method.name} labelled nothing"
    first, second = found.labels.array > 0, ops.resample(again.labels, found.labels.grid).array > 0
    dice = learning.dice(first, second) or 0
    assert dice > 0.9, f"{method.name} depends on the order of the axes: Dice {dice:.2f} with itself"
    return found


def check_registrar(method: type[Registrar], tolerance_mm: float = 1.5, **settings: Any) -> Transform:
    """It recovers a shift as fixed-to-moving LPS millimetres, between images on different grids."""
    shift = np.array([5.0, -3.0, 4.0])
    fixed, fixed_mask = vessel(spacing_mm=2)
    moving, moving_mask = map(reoriented, vessel(spacing_mm=(2.5, 1.8, 1.8), shift_mm=shift))
    masks = (fixed_mask, moving_mask) if method.needs_labels else (None, None)
    transform = _case(method, settings).register("slot", *_frozen({"a": fixed, "b": moving}).values(), *masks)
    inside = ops.resample(fixed_mask, transform.grid).array > 0
    found = transform.displacement_mm[inside if inside.any() else ...].reshape(-1, 3).mean(axis=0)
    assert np.linalg.norm(found - shift) < tolerance_mm, (
        f"{method.name} found {found.round(1)} mm, not {shift}"
    )
    return transform


def check_measurer(method: type[Measurer], **settings: Any) -> Measurement:
    """Its values fit result.json and are the same however the axes are stored."""
    ct, labels = vessel(name=next(iter(method.needs_labels), "vessel"))
    case, answers = _case(method, settings), []
    for turn in (False, True):
        images = _frozen(dict.fromkeys(method.needs_images or ("ct",), ct) | {"labels": labels}, turn)
        answers.append(case.measure("slot", Segmentation(images.pop("labels")), **images))
    assert answers[0].values or answers[0].tables, f"{method.name} measured nothing"
    first, second = (flatten(json.loads(json.dumps(plain(one.values, "values", {})))) for one in answers)
    for key, value in first.items():
        if isinstance(value, float):
            assert np.isclose(second[key], value, rtol=0.02), f"{key} depends on the order of the axes"
    return answers[0]


def check_pipeline(plugin: str | type[Pipeline], engine: Engine | None = None, **values: Any) -> Result:
    """It runs, its result can be written and read, its mask is on an input's grid, and each key has help."""
    engine = engine or Engine()
    assert all(engine.describe(plugin).values()), "a setting has no description"
    job = engine.prepare(plugin, **values)
    case = job.read()
    result = job.compute(case)
    assert not result.failed, result.flags[0].message
    grids = [image.grid for image in case.inputs.values() if isinstance(image, Image)]
    for name, image in result.images.items():
        assert any(image.grid.matches(grid) for grid in grids), f"{name} is not on the grid of an input"
    with tempfile.TemporaryDirectory() as folder:
        job.write(result, Path(folder, "result"))
        assert io.read_result(Path(folder, "result")) == json.loads(json.dumps(result.to_dict()))
    return result


def _case(method: type[Method], settings: Mapping[str, Any]) -> Case:
    assert method.__doc__, f"{method.name} has no docstring for `medengine plugins`"
    assert all(method.Settings.describe().values()), f"a setting of {method.name} has no description"
    runtime = Runtime(device="cpu")
    return Case({}, None, runtime, {"slot": method(pick(method.Settings, flatten(settings)), runtime)})


def _frozen(images: Mapping[str, Image], turn: bool = False) -> dict[str, Any]:
    """Read-only copies, so that a method that writes into its input fails."""
    copies = {
        key: reoriented(image) if turn else replace(image, array=image.array.copy())
        for key, image in images.items()
    }
    for image in copies.values():
        image.array.flags.writeable = False
    return copies
