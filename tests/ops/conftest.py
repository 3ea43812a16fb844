import pytest
import torch

from medengine._native import warp as native


@pytest.fixture(scope="module", params=["portable", "avx2", "cuda"])
def device(request):
    """The name of a device, with each set of kernels that can run here chosen in turn."""
    if request.param == "cuda":
        if not (native.cuda and torch.cuda.is_available()):
            pytest.skip("needs a GPU and a CUDA build")
        yield "cuda"
        return
    native.allow_avx2(request.param == "avx2")
    if native.simd() != request.param:
        pytest.skip("needs AVX2")
    yield "cpu"
    native.allow_avx2(True)
