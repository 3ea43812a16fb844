"""The sweep's accuracy on phantoms, and its time from a mask in memory to a profile beside VMTK's."""

import argparse
import subprocess
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from medengine import Array, Image, io, ops
from medengine_aorta.course import trace
from medengine_aorta.phantoms import KINDS, make_phantom

SPACINGS = [(1, 0.7, 0.7), (1, 1, 1), (2.5, 0.8, 0.8), (1.5, 1.5, 1.5), (3, 2, 2)]
END_ROWS = 20  # 10 mm of a true centreline
Truth = tuple[Array, Array]


def ours(mask: Image) -> Truth:
    course = trace(mask)
    profile = ops.sweep(course.surface, course.line.points_mm, ostia=course.line.ostia)
    return profile.points_mm, profile.max_diameter_mm


def errors(found: Truth, truth: Truth) -> tuple[float, float, float]:
    """The mean error, the worst section's, and the peak's."""
    rows = KDTree(truth[0]).query(found[0])[1]
    inner = (rows >= END_ROWS) & (rows < len(truth[0]) - END_ROWS)
    error = np.abs(found[1] - truth[1][rows])[inner]
    return error.mean(), error.max(), abs(found[1][inner].max() - truth[1][END_ROWS:-END_ROWS].max())


def generated(kind: str, seed: int, spacing: tuple[float, ...]) -> tuple[Image, Truth]:
    phantom = make_phantom(kind, seed)
    mask = phantom.mask(spacing, (12, -9, 20) if kind == "oblique" else (0, 0, 0))
    return mask.select("aorta"), (phantom.trunk.points_mm, phantom.trunk.long_mm)


def reference(data: Path) -> Iterator[tuple[Image, Truth]]:
    for folder in sorted((data / "phantoms").iterdir()):
        mask, truth = (
            io.read_image(folder / "mask.nii.gz"),
            np.loadtxt(folder / "truth.csv", delimiter=",", skiprows=1),
        )
        yield Image(mask.array > 0, mask.grid), (truth[:, 1:4], truth[:, 4])


def accuracy(data: Path | None, seed: int) -> None:
    sets = {
        f"generated, {'x'.join(map(str, spacing[::-1]))} mm": (
            [generated(kind, seed + 10 * number + place, spacing) for number, kind in enumerate(KINDS)]
        )
        for place, spacing in enumerate(SPACINGS)
    }
    sets["generated, all"] = [case for cases in sets.values() for case in cases]
    sets |= {"reference phantoms": list(reference(data))} if data else {}
    print(f"{'error, mm':30}{'mean':>8}{'worst phantom':>15}{'worst section':>15}{'worst peak':>12}")
    for name, cases in sets.items():
        table = np.array([errors(ours(mask), truth) for mask, truth in cases])
        print("{:30}{:8.3f}{:15.2f}{:15.2f}{:12.2f}".format(name, table[:, 0].mean(), *table.max(axis=0)))


def vmtk(python: Path, mask: Image, truth: Truth) -> tuple[Truth, float]:
    with tempfile.TemporaryDirectory() as folder:
        given, answer = Path(folder, "given.npz"), Path(folder, "answer.npz")
        place = {
            "spacing": mask.grid.spacing_mm,
            "origin": mask.grid.affine[:3, 3],
            "ends": truth[0][[0, -1]],
        }
        np.savez(given, mask=mask.array.astype(np.uint8), **place)
        subprocess.run(
            [python, Path(__file__).with_name("sweep_vmtk.py"), given, answer],
            check=True,
            capture_output=True,
        )
        with np.load(answer) as found:
            return (found["points"], found["diameters"]), float(found["seconds"])


def speed(python: Path, seed: int) -> None:
    print(f"{'1 mm voxels':22}{'ours, s':>9}{'VMTK, s':>9}{'ratio':>7}   mean and worst error, mm")
    for kind in ("normal", "descending-aneurysm", "branches"):
        mask, truth = generated(kind, seed, (1, 1, 1))
        seconds = float(np.median(timeit.repeat(lambda mask=mask: ours(mask), number=1, repeat=7)))
        theirs, their_seconds = vmtk(python, mask, truth)
        both = "ours {:.2f} {:.2f}, VMTK {:.2f} {:.2f}".format(
            *errors(ours(mask), truth)[:2], *errors(theirs, truth)[:2]
        )
        print(f"{kind:22}{seconds:9.3f}{their_seconds:9.2f}{their_seconds / seconds:7.1f}   {both}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder that holds phantoms/")
    parser.add_argument(
        "--vmtk", type=Path, help="a Python that has vmtk: time beside it, in place of the accuracy table"
    )
    parser.add_argument("--seed", type=int, default=2000)
    call = parser.parse_args()
    speed(call.vmtk, call.seed) if call.vmtk else accuracy(call.data, call.seed)
