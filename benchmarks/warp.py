"""Times `medengine.ops.warp` against `grid_sample` and the memory floor, and `resample` against SimpleITK.

Both sides get the same threads and allocate their results. `grid_sample` gets its grid ready-made. The floor
is the time that a plain copy, into memory already in use, needs for the bytes that must move.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from torch import Tensor
from torch.nn import functional

from medengine import ops
from medengine.grid import Grid
from medengine.image import Image


@dataclass(frozen=True)
class Case:
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    rough: bool = False

    def __str__(self) -> str:
        words = ["x".join(map(str, self.shape)), str(self.dtype).removeprefix("torch.")]
        return " ".join(words + ["channels-last"] * self.channels_last + ["rough"] * self.rough)


SMALL = [Case((1, 1, 16, 16, 16)), Case((1, 4, 32, 32, 32)), Case((1, 256, 12, 12, 12))]
LARGE = {
    "cpu": [
        Case((1, 1, 128, 256, 256)),
        Case((1, 1, 128, 256, 256), rough=True),
        Case((2, 3, 75, 90, 83)),
        Case((1, 32, 64, 64, 64)),
        Case((1, 32, 64, 64, 64), rough=True),
        Case((1, 32, 64, 64, 64), channels_last=True),
        Case((1, 32, 64, 64, 64), torch.bfloat16, channels_last=True),
        Case((1, 256, 24, 28, 30)),
    ],
    "cuda": [
        Case((1, 1, 400, 512, 512)),
        Case((1, 1, 400, 512, 512), rough=True),
        Case((2, 3, 175, 190, 183)),
        Case((2, 32, 96, 96, 96)),
        Case((2, 32, 96, 96, 96), rough=True),
        Case((2, 32, 96, 96, 96), channels_last=True),
        Case((2, 32, 96, 96, 96), torch.bfloat16, channels_last=True),
        Case((1, 256, 60, 64, 70)),
    ],
}
ROUND_S = 0.02


def seconds(call: Callable[[], object], device: str = "cpu") -> float:
    """The best of several rounds, each long enough to time; a slow call gets fewer."""

    def one_round(calls: int) -> float:
        synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None
        synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        synchronize()
        return (time.perf_counter() - start) / calls

    first = min(one_round(1), one_round(1))
    calls = int(ROUND_S / first) + 1
    return min([first] + [one_round(calls) for _ in range(5 if first < 0.1 else 0)])


def copy_bytes_per_s(device: str) -> float:
    source = torch.ones(2**26, device=device)
    target = torch.ones_like(source)
    return 2 * source.nbytes / seconds(lambda: target.copy_(source), device)


def inputs(case: Case, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """A volume, a field and the same field as a grid. A smooth field has knots 16 voxels apart."""
    batch, _, *size = case.shape
    layout = torch.channels_last_3d if case.channels_last else torch.contiguous_format
    x = torch.randn(case.shape, device=device).to(case.dtype, memory_format=layout)
    knots = size if case.rough else [n // 16 + 2 for n in size]
    field = 3 * torch.randn(batch, 3, *knots, device=device)
    field = functional.interpolate(field, size, mode="trilinear", align_corners=True)
    index = torch.stack(torch.meshgrid(*(torch.arange(n, device=device) for n in size), indexing="ij"))
    grid = (index + field).movedim(1, -1) * 2 / (torch.tensor(size, device=device) - 1) - 1
    return x, field, grid.flip(-1).contiguous()


def grid_sample(x: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(x, grid, align_corners=True)


def both_ways(sample: Callable[[Tensor, Tensor], Tensor], x: Tensor, field: Tensor) -> Callable[[], object]:
    leaves = x.detach().requires_grad_(), field.detach().requires_grad_()
    incoming = torch.randn_like(sample(x, field))
    return lambda: torch.autograd.grad(sample(*leaves), leaves, incoming)


def warp_row(case: Case, device: str, bytes_per_s: float) -> str:
    x, field, grid = inputs(case, device)
    # grid_sample needs one dtype for both, and a 16-bit grid is half a voxel off: it gets x as float32.
    wide = x.float()
    torch.testing.assert_close(ops.warp(x, field).float(), grid_sample(wide, grid), atol=0.02, rtol=0.01)
    passes = [
        (lambda: ops.warp(x, field), lambda: grid_sample(wide, grid), 2 * x.nbytes + field.nbytes),
        (both_ways(ops.warp, x, field), both_ways(grid_sample, wide, grid), 5 * x.nbytes + 3 * field.nbytes),
    ]
    cells = [str(case)]
    for ours, peer, moved in passes:
        ours_s, peer_s, floor_s = seconds(ours, device), seconds(peer, device), moved / bytes_per_s
        cells += [f"{1e3 * s:.4g}" for s in (ours_s, peer_s, floor_s)]
        cells += [f"{peer_s / ours_s:.1f}x", f"{ours_s / floor_s:.1f}x"]
    return table_row(cells)


def table_row(cells: list[str]) -> str:
    return f"| {cells[0]:<42} | " + " | ".join(f"{cell:>9}" for cell in cells[1:]) + " |"


def simpleitk_resample(image: Image, grid: Grid) -> Callable[[], object]:
    def geometry(of: Grid) -> tuple[list[float], ...]:
        direction = (of.affine[:3, :3] / of.spacing_mm)[:, ::-1]
        return of.affine[:3, 3].tolist(), of.spacing_mm[::-1].tolist(), direction.ravel().tolist()

    peer = sitk.GetImageFromArray(image.array)
    for setter, value in zip(
        (peer.SetOrigin, peer.SetSpacing, peer.SetDirection), geometry(image.grid), strict=True
    ):
        setter(value)
    size = grid.shape[::-1]
    return lambda: sitk.Resample(
        peer, size, sitk.Transform(), sitk.sitkLinear, *geometry(grid), 0, sitk.sitkFloat32
    )


def resample_rows(device: str, threads: int) -> list[str]:
    fine = Grid.upright((300, 512, 512), (1, 0.7, 0.7))
    coarse = Grid.covering(*fine.bounds_mm, 2)
    ct = Image(np.random.default_rng(0).integers(-1000, 1000, fine.shape, dtype=np.int16), fine)
    turn = np.array([[1, 0, 0, 0], [0, 0.98, -0.199, 0], [0, 0.199, 0.98, 0], [0, 0, 0, 1]])
    jobs = {
        "300x512x512 int16 to 2 mm": (ct, coarse),
        "the same, tilted by 11 degrees": (Image(ct.array, Grid(fine.shape, turn @ fine.affine)), coarse),
        "2 mm float32 to 200x250x250": (ops.resample(ct, coarse), fine[50:250, 100:350, 100:350]),
    }

    def row(name: str, image: Image, grid: Grid) -> str:
        plain = seconds(lambda: ops.resample(image, grid, threads=threads, device=device))
        smooth = seconds(lambda: ops.resample(image, grid, antialias=True, threads=threads, device=device))
        peer = seconds(simpleitk_resample(image, grid))
        return table_row([name, *(f"{1e3 * s:.4g}" for s in (plain, smooth, peer)), f"{peer / plain:.1f}x"])

    return [row(name, *job) for name, job in jobs.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    if options.device == "cuda" and not (ops.backends()["cuda"] and torch.cuda.is_available()):
        parser.error("--device cuda needs a GPU, torch with CUDA and medengine built with nvcc")
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(options.threads)
    bytes_per_s = copy_bytes_per_s(options.device)
    name = torch.cuda.get_device_name() if options.device == "cuda" else f"CPU, {ops.backends()['simd']}"
    print(f"{name}, {options.threads} thread(s), copies {bytes_per_s / 1e9:.0f} GB/s. Times in ms.\n")
    columns = ["peer", "floor", "speed-up", "/ floor"]
    print(table_row(["warp", "forward", *columns, "+backward", *columns]))
    for case in SMALL + LARGE[options.device]:
        print(warp_row(case, options.device, bytes_per_s), flush=True)
    print("\n" + table_row(["resample", "linear", "antialias", "SimpleITK", "speed-up"]))
    print("\n".join(resample_rows(options.device, options.threads)))


if __name__ == "__main__":
    main()
