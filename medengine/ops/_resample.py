"""Moving an image onto another grid."""

import re
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from medengine._native import warp as native
from medengine.errors import UsageError
from medengine.grid import Array, Grid
from medengine.image import Image, Labels
from medengine.ops._backends import require_cuda

AnyImage = TypeVar("AnyImage", bound=Image)
Job = tuple[list[list[float]], list[int], list[float], bool, float]
"""Matrix, samples, pitch, nearest and fill, as the kernel takes them."""

READ_IN_PLACE = ("uint8", "int16", "uint16", "int32", "float32", "float64")
MOST_SAMPLES_PER_AXIS = 64
ROUND_OFF_VOXELS = 1e-6
SAME_SPACING = 1e-3


def resample(
    image: AnyImage,
    grid: Grid,
    *,
    fill: float = 0.0,
    antialias: bool = False,
    threads: int | None = None,
    device: str = "cpu",
) -> AnyImage:
    """The image on `grid`: nearest neighbour for `Labels`, otherwise trilinear as float32.

    The image ends half a voxel past its outer voxel centres; beyond that lies `fill`. With `antialias`, an
    output voxel that is larger than the input's is the mean over its footprint. Labels are never averaged.
    `device` is "cpu" or "cuda[:N]"; the result is a numpy array either way.
    """
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    on_cuda = _is_cuda(str(device))
    nearest = isinstance(image, Labels)
    if nearest and not _holds(image.array.dtype, fill):
        raise ValueError(f"labels of type {image.array.dtype} cannot hold fill={fill}")
    array = _readable(image.array, nearest)
    out = np.empty(grid.shape, array.dtype if nearest else np.float32)
    if array.size and out.size:
        matrix = _index_matrix(image.grid, grid)
        source, target, matrix = _in_memory_order(array, out, matrix, flip=not nearest)
        job = (matrix.tolist(), *_footprint(matrix, antialias and not nearest), nearest, float(fill))
        if on_cuda:
            _run_on_cuda(source, target, job, str(device))
        else:
            native.resample(_view(source), _view(target), *job, (threads or 0, -1, 0))
    else:
        out[...] = fill
    return replace(image, array=out, grid=grid)


def displaced(
    channels: Array, shift: Array, size: tuple[int, ...], nearest: bool, threads: int | None
) -> Array:
    """`ops.warp` with border padding for arrays (C, z, y, x) and (3, z, y, x), without torch."""
    out = np.empty((len(channels), *size), channels.dtype)
    if out.size:
        options = native.MODES.index("nearest" if nearest else "linear"), True, 0.0, True
        native.forward(_view(channels), _view(shift), _view(out), options, (threads or 0, -1, 0))
    return out


def _is_cuda(device: str) -> bool:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise UsageError(f"device must be cpu, cuda or cuda:N, not {device!r}")
    if device != "cpu":
        require_cuda()
    return device != "cpu"


def _holds(dtype: np.dtype[Any], fill: float) -> bool:
    return float(fill).is_integer() and max(np.iinfo(dtype).min, -(2**53)) <= fill <= min(
        np.iinfo(dtype).max, 2**53
    )


def _readable(array: Array, nearest: bool) -> Array:
    """The array itself wherever the kernels can read it."""
    if array.dtype.kind not in "biuf":
        raise ValueError(f"cannot resample an array of type {array.dtype}")
    if array.dtype == bool:
        array = array.view(np.uint8)
    known = nearest or array.dtype.name in READ_IN_PLACE
    return np.require(array, array.dtype.newbyteorder("=") if known else np.float32, "A")


def _index_matrix(source: Grid, target: Grid) -> Array:
    """(3, 4) from the target's indices to the source's, with zeros where only round-off was left."""
    matrix = np.linalg.solve(source.affine, target.affine)[:3]
    matrix[:, :3][np.abs(matrix[:, :3]) * target.shape < ROUND_OFF_VOXELS] = 0
    return matrix


def _in_memory_order(array: Array, out: Array, matrix: Array, *, flip: bool) -> tuple[Array, Array, Array]:
    """Views in which the input is read forwards, and the matrix is diagonal if any order of axes makes it."""
    order = np.argsort(
        [-abs(s) if n > 1 else -np.inf for s, n in zip(array.strides, array.shape, strict=True)]
    )
    array, matrix = array.transpose(order), matrix[order]
    if flip and array.strides[2] < 0:
        array = array[:, :, ::-1]
        matrix[2] = [0, 0, 0, array.shape[2] - 1] - matrix[2]
    used = matrix[:, :3] != 0
    if (used.sum(axis=0) == 1).all() and (used.sum(axis=1) == 1).all():
        partners = used.argmax(axis=1)
        out, matrix = out.transpose(partners), matrix[:, [*partners, 3]]
    return array, out, matrix


def _footprint(matrix: Array, antialias: bool) -> tuple[list[int], list[float]]:
    """Samples per output axis and the step between them, in output voxels.

    A trilinear sample is itself the mean over a box of one input voxel. These boxes tile the footprint.
    """
    length = np.maximum(np.linalg.norm(matrix[:, :3], axis=0), 1) if antialias else np.ones(3)
    samples = np.minimum(np.ceil(length - SAME_SPACING), MOST_SAMPLES_PER_AXIS).astype(int)
    return samples.tolist(), ((1 - 1 / length) / np.maximum(samples - 1, 1)).tolist()


def _view(array: Array, address: int | None = None) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]:
    name = array.dtype.name
    code = native.DTYPES.index(name if name in native.DTYPES else name.removeprefix("u"))
    strides = tuple(stride // array.itemsize for stride in array.strides)
    absent = 5 - array.ndim
    shape, strides = (1,) * absent + array.shape, (0,) * absent + strides
    return array.ctypes.data if address is None else address, code, shape, strides


def _run_on_cuda(source: Array, target: Array, job: Job, name: str) -> None:
    import torch

    from medengine.ops._warp_kernels import cuda_device, where

    device = cuda_device(name)
    source = np.require(source, requirements=["C", "W"])
    x = torch.from_numpy(source.reshape(-1).view(np.uint8)).to(device)
    out = torch.empty(target.nbytes, dtype=torch.uint8, device=device)
    # `target` is a contiguous array with its axes in some order; `out` gets the same strides.
    native.resample(_view(source, x.data_ptr()), _view(target, out.data_ptr()), *job, where(out))
    torch.from_numpy(target.ravel("K").view(np.uint8)).copy_(out)
