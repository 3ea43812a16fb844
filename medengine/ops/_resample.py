"""Moving an image onto another grid."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy import ndimage

from medengine.grid import Grid
from medengine.image import Image, Labels

AnyImage = TypeVar("AnyImage", bound=Image)


def resample(image: AnyImage, grid: Grid, *, fill: float = 0.0) -> AnyImage:
    """The image on `grid`: nearest neighbour for `Labels`, otherwise trilinear as float32."""
    matrix = np.linalg.inv(image.grid.affine) @ grid.affine
    labels = isinstance(image, Labels)
    array = ndimage.affine_transform(
        image.array,
        matrix,
        output_shape=grid.shape,
        output=image.array.dtype if labels else np.float32,
        order=0 if labels else 1,
        mode="grid-constant",
        cval=fill,
    )
    return replace(image, array=array, grid=grid)
