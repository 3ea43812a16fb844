"""Accuracy and time of registration, beside the authors' DEEDS, ConvexAdam and elastix.

python benchmarks/registration.py --data FOLDER [--peers PYTHON] [--only lung known pairs shape]

`--peers` is the Python of an environment with the peers; docs/registration.md says how to make one.
Run it on two cores: the authors' DEEDS always starts two to four threads.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import medengine
from medengine import Array, Grid, Image, Labels, Transform, io, ops

THREADS = 2
PEER_VOXEL_MM = 1.5
PAPER = ("registration.schedule=paper", "registration.refine=false")


def register(fixed: Image, moving: Image, **values: object) -> Transform:
    return medengine.register(fixed=fixed, moving=moving, threads=THREADS, device="cpu", **values).transform


def centres(grid: Grid) -> Array:
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def distances(points: Array, others: Array) -> Array:
    return np.linalg.norm(points - others, axis=-1)


def run_command(folder: Path, out: Path, settings: tuple[str, ...]) -> tuple[Transform, float, str]:
    """The saved field and the registration's seconds, with the whole command's time and memory."""
    files = [f"{name}={folder / name}.nii.gz" for name in ("fixed", "moving")]
    words = ["register", *files, f"out={out}", f"threads={THREADS}", "device=cpu", *settings]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "medengine", *words], stdout=subprocess.DEVNULL)
    peak_mb = os.wait4(process.pid, 0)[2].ru_maxrss / 1024
    whole = f"{peak_mb:.0f} MB; whole command {time.perf_counter() - start:.1f} s"
    vectors, grid = io.read_displacement(out / "displacement.nii.gz")
    seconds = json.loads((out / "result.json").read_text())["provenance"]["seconds"]["registration"]
    return Transform(grid, vectors), seconds, whole


def run_peer(python: str, name: str, folder: Path, scratch: Path) -> tuple[Transform, float, str]:
    """The peers get both scans on one grid, centre on centre, with the scanner's padding set to air."""
    fixed, moving = (io.read_image(folder / f"{role}.nii.gz") for role in ("fixed", "moving"))
    shift = moving.grid.bounds_mm.mean(axis=0) - fixed.grid.bounds_mm.mean(axis=0)
    grid, shifted = (Grid.covering(*(fixed.grid.bounds_mm + by), PEER_VOXEL_MM) for by in (0, shift))
    a, b = (ops.resample(*pair, fill=-1024).array.clip(-1024) for pair in ((fixed, grid), (moving, shifted)))
    np.savez(scratch / "pair.npz", fixed=a, moving=b, voxel_mm=PEER_VOXEL_MM)
    script = Path(__file__).with_name("registration_peers.py")
    call = [python, script, name, scratch / "pair.npz", scratch / "field.npz", str(THREADS)]
    subprocess.run(call, check=True, stdout=subprocess.DEVNULL)
    found = np.load(scratch / "field.npz")
    transform = Transform(grid, found["field"][..., ::-1] * PEER_VOXEL_MM + shift)
    return transform, float(found["seconds"]), f"{found['peak_mb']:.0f} MB"


def lung(data: Path, peers: str | None) -> None:
    folder = data / "registration" / "lung"
    ours, theirs = (
        np.loadtxt(folder / f"{role}_landmarks.csv", delimiter=",", skiprows=1)
        for role in ("fixed", "moving")
    )

    def show(name: str, transform: Transform, seconds: float, more: str) -> float:
        errors = distances(transform.to_moving(ours), theirs)
        print(
            f"lung, {name}: {errors.mean():.3f} mm, median {np.median(errors):.2f}; {seconds:.1f} s; {more}"
        )
        return seconds

    with tempfile.TemporaryDirectory() as scratch:
        own = show("default", *run_command(folder, Path(scratch, "default"), ()))
        show("the paper's settings", *run_command(folder, Path(scratch, "paper"), PAPER))
        if peers:
            names = "DEEDS", "ConvexAdam", "elastix"
            fastest = min(show(name, *run_peer(peers, name, folder, Path(scratch))) for name in names)
            print(f"lung: {fastest / own:.1f}x the fastest peer")


def known(data: Path) -> None:
    """A smooth field of up to 15 mm, a contrast change that is not monotonic, and 10 HU of fresh noise."""
    random = np.random.default_rng(2013)
    for path in sorted(data.glob("pancreas/*/venous.nii.gz")):
        moving = io.read_image(path)
        knots = Grid.covering(*moving.grid.bounds_mm, 4.0)
        vectors = ndimage.gaussian_filter(
            random.standard_normal((*knots.shape, 3)), (7, 7, 7, 0), mode="wrap"
        )
        truth = Transform(knots, vectors * 15 / np.linalg.norm(vectors, axis=-1).max())
        warped = truth.warp(moving, moving.grid, fill=-1000).array
        altered = np.interp(
            warped, (-1000, -100, 40, 110, 200, 400, 2000), (-1000, -90, 60, 45, 320, 420, 1900)
        )
        fixed = Image(altered + random.normal(0, 10, altered.shape), moving.grid)
        body = centres(moving.grid)[warped > -500][::7]
        errors = distances(register(fixed, moving).to_moving(body), truth.to_moving(body))
        print(f"known, {path.parent.name}: mean {errors.mean():.2f} mm, 95% {np.percentile(errors, 95):.2f}")


def pairs(data: Path) -> None:
    """The backward field comes from a second run with the scans swapped."""
    for path in sorted(data.glob("pancreas/*/arterial.nii.gz")):
        arterial, venous = io.read_image(path), io.read_image(path.with_name("venous.nii.gz"))
        forward, backward = register(venous, arterial), register(arterial, venous)
        body = centres(venous.grid)[venous.array > -500][::7]
        there = forward.to_moving(body)
        missed = distances(backward.to_moving(there), body)[arterial.grid.contains(there)]
        folding = 100 * np.mean(forward.on(venous.grid).jacobian().array <= 0)
        print(f"pair, {path.parent.name}: folding {folding:.3f}%; there and back {missed.mean():.3f} mm")


def shape(data: Path) -> None:
    """Each gland against itself, moved by up to 10 mm and 10 degrees on each axis and scaled by up to 15%."""
    random = np.random.default_rng(2020)
    for in_plane in (False, True):
        errors = []
        for path in sorted(data.glob("prostate/*/gland.nii.gz"))[:6]:
            gland = io.read_labels(path, io.Structures({"gland": ()}))
            axes = gland.grid.affine[:3, 2::-1] / gland.grid.spacing_mm[::-1]
            centre = centres(gland.grid)[gland.array > 0].mean(axis=0)
            within = np.array([1, 1, not in_plane])
            turn = Rotation.from_rotvec(random.uniform(-10, 10, 3) * [*[not in_plane] * 2, 1], degrees=True)
            linear = axes @ (turn.as_matrix() * random.uniform(0.85, 1.15) ** within) @ np.linalg.inv(axes)
            matrix = np.eye(4)
            matrix[:3] = np.c_[
                linear, centre - linear @ centre + axes @ (random.uniform(-10, 10, 3) * within)
            ]
            grid = Grid.covering(centre - 70, centre + 70, 1.0)
            moved = ops.resample(
                Labels(gland.array, Grid(gland.grid.shape, matrix @ gland.grid.affine), {}), grid
            )
            found = register(gland, moved, registration={"name": "shape", "in_plane": in_plane})
            ends = found.to_moving(centre + np.r_[np.zeros((1, 3)), np.eye(3)])
            left = (ends[1:] - ends[0]).T @ np.linalg.inv(linear)
            shift = distances(ends[0], (matrix @ [*centre, 1])[:3])
            scale = np.abs(np.linalg.svd(left)[1] - 1).max()
            errors.append((shift, np.degrees(Rotation.from_matrix(left).magnitude()), 100 * scale))
        mm, degrees, percent = np.max(errors, axis=0)
        print(f"shape, in_plane={in_plane}: at worst {mm:.2f} mm, {degrees:.2f} degrees, {percent:.2f}%")


def main() -> None:
    others = {"known": known, "pairs": pairs, "shape": shape}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers")
    parser.add_argument("--only", nargs="+", choices=["lung", *others], default=["lung", *others])
    call = parser.parse_args()
    if "lung" in call.only:
        lung(call.data, call.peers)
    for name, part in others.items():
        if name in call.only:
            part(call.data)


if __name__ == "__main__":
    main()
