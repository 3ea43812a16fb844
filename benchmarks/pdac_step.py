"""A slow-alignment training step with `ops.warp`, beside the same step with `grid_sample`.

python benchmarks/pdac_step.py

Each runs in a process of its own, for its peak memory. The paper's size is timed with one sample a step.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from torch import Tensor

from medengine import learning, ops
from medengine_pdac.names import CLASSES, LABELS
from medengine_pdac.networks import build, probabilities

# Widths, samples, their side, and the steps to time.
SIZES = {"small": ([8, 16, 32], 2, 32, 20), "paper": ([16, 32, 64, 128, 256], 1, 96, 3)}


def with_grid_sample(x: Tensor, displacement: Tensor, padding: str) -> Tensor:
    sizes = x.shape[2:]
    index = torch.meshgrid(*[torch.arange(size) for size in sizes], indexing="ij")
    axes = [(index[axis] + displacement[:, axis]) * (2 / (sizes[axis] - 1)) - 1 for axis in (2, 1, 0)]
    out = torch.nn.functional.grid_sample(x, torch.stack(axes, -1), padding_mode=padding, align_corners=True)
    return learning.channels_last(out.to(x.dtype))


def measure(size: str, native: bool) -> tuple[float, float, float]:
    """The best step's seconds, the peak MiB, and the last loss."""
    if not native:
        ops.warp = with_grid_sample
    widths, batch, side, steps = SIZES[size]
    torch.manual_seed(0)
    network = build({"kind": "slow", "widths": widths, "matching": size == "small"})
    network.to(memory_format=torch.channels_last_3d)
    optimiser = torch.optim.SGD(network.parameters(), 0.005, momentum=0.9)
    x = learning.channels_last(torch.randn(batch, 2, side, side, side))
    target = learning.one_hot(torch.randint(CLASSES, x[:, 0].shape), CLASSES).contiguous()
    seconds = []
    for _ in range(steps + 1):
        start = time.perf_counter()
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=learning.has_bfloat16(x.device)):
            loss = learning.dice_loss(probabilities(network(x), LABELS), target)[1:].mean()
        loss.backward()
        optimiser.step()
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, loss.item()


if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for size in SIZES:
            for native in (True, False):
                seconds, peak, loss = pool.submit(measure, size, native).result()
                name = "ops.warp" if native else "grid_sample"
                print(f"{size}, {name}: {seconds * 1000:.0f} ms, {peak:.0f} MiB, loss {loss:.5f}", flush=True)
