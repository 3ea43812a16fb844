"""Unchecked kernels on raw memory; csrc/warp/jobs.h states what each expects."""

from collections.abc import Sequence
from typing import TypeAlias

_View: TypeAlias = tuple[int, int, Sequence[int], Sequence[int]]
"""Address, index into DTYPES, shape (N, C, D, H, W) and strides in elements."""
_Sampling: TypeAlias = tuple[int, bool, float, bool]
"""Index into MODES, border padding, fill, align_corners."""
_Where: TypeAlias = tuple[int, int, int]
"""Threads (0: OpenMP's default), CUDA device (-1: the CPU) and stream."""

cuda: bool
DTYPES: tuple[str, ...]
MODES: tuple[str, ...]

def simd() -> str: ...
def allow_avx2(allowed: bool, /) -> None: ...
def forward(x: _View, field: _View, out: _View, sampling: _Sampling, where: _Where, /) -> None: ...
def backward(
    x: _View,
    field: _View,
    incoming: _View,
    sampling: _Sampling,
    to_x: _View | None,
    to_field: _View | None,
    scale: int,
    where: _Where,
    /,
) -> None: ...
def shrink(fine: _View, coarse: _View, axis: int, align_corners: bool, where: _Where, /) -> None: ...
def resample(
    x: _View,
    out: _View,
    matrix: Sequence[Sequence[float]],
    samples: Sequence[int],
    pitch: Sequence[float],
    nearest: bool,
    fill: float,
    where: _Where,
    /,
) -> None: ...
