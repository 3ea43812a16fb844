from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

RAYS: int
SECTION_FLOATS: int

def run(
    field: int,
    field_shape: Sequence[int],
    ostia: int,
    ostia_shape: Sequence[int],
    planes: int,
    sections: int,
    count: int,
    step: float,
    reach: float,
    threads: int,
    device: int,
    stream: int,
) -> None: ...
def filter(volume: NDArray[np.float32], kernels: Sequence[Sequence[float]], threads: int) -> None: ...
