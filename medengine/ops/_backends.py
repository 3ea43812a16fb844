"""Which kernels this installation has."""

from medengine._native import warp as native
from medengine.errors import UsageError


def backends() -> dict[str, bool | str]:
    """`cuda`: whether the CUDA kernels were built. `simd`: the CPU kernels in use, "avx2" or "portable"."""
    return {"cuda": native.cuda, "simd": native.simd()}


def require_cuda() -> None:
    """Raise UsageError unless the CUDA kernels were built."""
    if not native.cuda:
        raise UsageError(
            "medengine was built without CUDA: install the CUDA toolkit, put its nvcc on PATH and run "
            "`pip install --force-reinstall --no-deps .` in medengine's source folder, or use device=cpu"
        )
