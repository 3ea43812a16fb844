"""Times a whole process, for the benchmarks of commands."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence

MEDENGINE = (sys.executable, "-m", "medengine")


def timed(command: Sequence[object]) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6
