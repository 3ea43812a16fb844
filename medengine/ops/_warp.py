"""Warping tensors by a displacement field."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from medengine.ops._warp_checks import check_padding, check_tensors
from medengine.ops._warp_operator import run


def warp(
    x: Tensor,
    displacement: Tensor,
    *,
    mode: Literal["linear", "nearest", "cubic"] | None = None,
    padding: Literal["zeros", "constant", "border"] | None = None,
    fill: float = 0.0,
    size: Sequence[int] | None = None,
    align_corners: bool = True,
) -> Tensor:
    """`out[p] = x[p + displacement[p]]`, with the dtype and memory format of x.

    Args:
        x: (N, C, D, H, W), with any strides.
        displacement: (N, 3, D', H', W') in voxels of x, in z, y, x order. It sets the size of the result.
        mode: by default "linear" for floating types and int16, and "nearest" for other integers and bool.
            "cubic" is the Catmull-Rom spline and has no gradient.
        padding: what lies outside x: "zeros", "constant" (`fill`, the default) or "border" (the edge voxel).
        size: the (D, H, W) of the result if the field is coarser. The kernel upsamples it on the way, as
            `interpolate(displacement, size, mode="trilinear", align_corners=align_corners)` would.
    """
    if not (isinstance(x, Tensor) and isinstance(displacement, Tensor)):
        raise TypeError(f"warp takes torch tensors, not {type(x).__name__} and {type(displacement).__name__}")
    if mode is None:
        mode = "linear" if x.is_floating_point() or x.dtype == torch.int16 else "nearest"
    size = displacement.shape[2:] if size is None else tuple(size)
    check_tensors(x, displacement, size, mode)
    check_padding("constant" if padding is None else padding, fill, x.dtype)
    return run(x, displacement, size, mode, padding == "border", float(fill), bool(align_corners))
