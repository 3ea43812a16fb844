"""One generated chest and damaged masks of it, for the tests of the report and the exports."""

import functools
from dataclasses import replace

import numpy as np

import medengine
from medengine_aorta.synthetic import generate_chest


@functools.cache
def chest():
    return generate_chest(seed=0, spacing_mm=2)


def run(out, **values):
    return medengine.run("aorta", out=out, threads=1, **values)


def heights_mm(image):
    return image.grid.to_world([(plane, 0, 0) for plane in range(image.grid.shape[0])])[:, 2]


def without_slab(low_mm, high_mm):
    labels = chest().labels
    gone = (heights_mm(labels) > low_mm) & (heights_mm(labels) < high_mm)
    return replace(labels, array=labels.array * ~gone[:, None, None])


def leaking():
    """With a ball of 36 mm on the side of the descending aorta."""
    labels, points = chest().labels, chest().phantom.trunk.points_mm
    centre = points[len(points) * 7 // 10] + (24, 0, 0)
    world = labels.grid.to_world(np.moveaxis(np.indices(labels.grid.shape), 0, -1))
    return replace(labels, array=np.where(np.linalg.norm(world - centre, axis=-1) < 18, 1, labels.array))
