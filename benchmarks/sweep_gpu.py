"""700 sections on a GPU: the kernel's time, the whole call's with its copies, and agreement with the CPU."""

import timeit
from unittest import mock

import numpy as np
import torch

from medengine import Runtime, curves, ops
from medengine.ops import _sweep
from medengine_aorta.phantoms import make_phantom

SECTIONS = 700

if __name__ == "__main__":
    Runtime(device="cuda").check()
    surface = ops.Surface.of(make_phantom("branches", seed=1).mask(1.0))
    line = ops.centreline(surface)
    points = curves.points_at(line.points_mm, np.linspace(0, len(line.points_mm) - 1, SECTIONS))

    def call(device: str) -> ops.Profile:
        return ops.sweep(surface, points, ostia=line.ostia, device=device)

    with mock.patch.object(_sweep, "launch_on_cuda", wraps=_sweep.launch_on_cuda) as launch:
        apart = np.abs(call("cuda").max_diameter_mm - call("cpu").max_diameter_mm).max()

    def kernel() -> None:
        _sweep.launch_on_cuda(*launch.call_args.args)
        torch.cuda.synchronize()

    print(f"{torch.cuda.get_device_name()}, {SECTIONS} sections; at most {apart:.5f} mm from the CPU")
    for name, work in {
        "kernel": kernel,
        "call, cuda": lambda: call("cuda"),
        "call, cpu": lambda: call("cpu"),
    }.items():
        print(f"{name:12}{1000 * np.median(timeit.repeat(work, number=1, repeat=50)):8.3f} ms")
