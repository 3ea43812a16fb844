"""What the warp refuses. The kernels trust whatever passes here."""

from collections.abc import Sequence

import torch
from torch import Tensor

from medengine.ops._warp_kernels import DTYPES, INTERPOLATED_INTEGERS, MODES

FLOATING = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTERPOLATED = FLOATING + INTERPOLATED_INTEGERS
PADDINGS = ("zeros", "constant", "border")
EXACT_IN_FLOAT64 = 2**53


def check_tensors(x: Tensor, displacement: Tensor, size: Sequence[int], mode: str) -> None:
    shape, field = x.shape, displacement.shape
    if len(shape) != 5 or not (shape[2] and shape[3] and shape[4]):
        raise ValueError(f"x must be (N, C, D, H, W) with at least one voxel, not {tuple(shape)}")
    if len(field) != 5 or field[1] != 3 or field[0] != shape[0]:
        raise ValueError(f"displacement must be ({shape[0]}, 3, D, H, W) for this x, not {tuple(field)}")
    knots = field[2:]
    if knots != size and not (
        len(size) == 3 and all(0 < k <= n or k == n for k, n in zip(knots, size, strict=True))
    ):
        raise ValueError(
            f"size must be (D, H, W) and no smaller than the field {tuple(knots)}, not {tuple(size)}"
        )
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    if displacement.dtype not in FLOATING:
        raise TypeError(
            f"displacement must be float16, bfloat16, float32 or float64, not {displacement.dtype}"
        )
    if x.dtype not in (DTYPES if mode == "nearest" else INTERPOLATED):
        advice = ": use mode='nearest' for labels, or convert it to float" if x.dtype in DTYPES else ""
        raise TypeError(f"cannot warp x of type {x.dtype} with mode={mode!r}{advice}")
    if x.device != displacement.device:
        raise ValueError(f"x is on {x.device} but displacement is on {displacement.device}")
    if not (x.is_cpu or x.is_cuda or x.is_meta):
        raise ValueError(f"warp runs on the CPU and on CUDA, not on {x.device}")


def check_padding(padding: str, fill: float, dtype: torch.dtype) -> None:
    if padding not in PADDINGS:
        raise ValueError(f"padding must be one of {', '.join(PADDINGS)}, not {padding!r}")
    if fill == 0:
        return
    if padding != "constant":
        raise ValueError(f"fill={fill} needs padding='constant', not {padding!r}")
    if not dtype.is_floating_point:
        low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        if not (low <= fill <= high and abs(fill) <= EXACT_IN_FLOAT64 and fill == int(fill)):
            raise ValueError(f"x of type {dtype} cannot hold fill={fill}")
