from ._backends import backends as backends
from ._backends import require_cuda as require_cuda
from ._resample import resample as resample
from ._warp import warp as warp
