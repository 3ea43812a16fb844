import os

import pytest
import torch

from medengine._native import warp as native

# asan.py builds the warp's CUDA code for the CPU and sets this.
EMULATED = ["emulated-cuda"] if os.environ.get("MEDENGINE_CUDA_ON_CPU") else []


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def real_device(request):
    if request.param == "cuda":
        need_gpu()
    return request.param


@pytest.fixture(scope="class", params=["portable", "avx2", "cuda", *EMULATED])
def device(request):
    """The name of a device, with each set of kernels that can run here chosen in turn.

    Outside a class this scope is one test; hypothesis refuses the scope "function".
    """
    if request.param == "cuda":
        need_gpu()
    native.allow_avx2(request.param != "portable")
    if request.param == "avx2" and native.simd() != "avx2":
        pytest.skip("needs AVX2")
    with pytest.MonkeyPatch.context() as patch:
        if request.param in EMULATED:
            patch.setattr("medengine.ops._warp_kernels.where", lambda tensor: (1, 0, 0))
            patch.setattr("medengine.ops._warp_kernels.cuda_device", torch.device)
            patch.setattr("medengine.ops._resample._is_cuda", lambda name: True)
        yield "cuda" if request.param == "cuda" else "cpu"
    native.allow_avx2(True)


def need_gpu():
    if not (native.cuda and torch.cuda.is_available()):
        pytest.skip("needs a GPU and a CUDA build")
