"""The whole aorta command, report included, beside importing torch and SimpleITK and reading the file."""

import argparse
import json
import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np
from processes import MEDENGINE, timed

FLOOR = "import sys, torch, SimpleITK; SimpleITK.ReadImage(sys.argv[1])"


def make_scan(source: Path | None, slices: int, path: Path) -> None:
    """512 x 512 x `slices`, with noise, so that it compresses no better than a real scan."""
    from medengine import Grid, Image, io, ops
    from medengine_aorta.synthetic import generate_chest

    ct = io.read_image(source) if source else generate_chest(seed=5).ct
    low, high = ct.grid.bounds_mm
    shape = (slices, 512, 512)
    hu = ops.resample(ct, grid := Grid.upright(shape, (high - low)[::-1] / np.subtract(shape, 1), low)).array
    hu += np.random.default_rng(0).standard_normal(shape, np.float32) * 12
    io.write_image(Image(hu.clip(-1024).astype(np.int16), grid), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="the folder that holds aorta/whole/; else a generated chest"
    )
    parser.add_argument("--repeats", type=int, default=3)
    call = parser.parse_args()
    scans = {"chest": ("lidc_0063", 300)} | ({"neck to thighs": ("tcga_thca_a4ma", 600)} if call.data else {})
    for title, (name, slices) in scans.items():
        with tempfile.TemporaryDirectory() as folder:
            scan, out = Path(folder, "ct.nii.gz"), Path(folder, "result")
            source = call.data and call.data / "aorta" / "whole" / f"{name}.nii.gz"
            # A child's peak memory starts from its parent's, so the scan is made elsewhere.
            maker = multiprocessing.Process(target=make_scan, args=(source, slices, scan))
            maker.start()
            maker.join()
            commands = (
                (sys.executable, "-c", FLOOR, scan),
                (*MEDENGINE, "run", "plugin=aorta", f"input={scan}", f"out={out}"),
            )
            floor, ours = np.median(
                [[timed(command) for command in commands] for _ in range(call.repeats)], axis=0
            )
            stages = json.loads((out / "result.json").read_bytes())["provenance"]["seconds"]
        print(f"{title}, 512x512x{slices}: {ours[0]:.2f} s and {ours[1]:.2f} GB")
        print(f"  {ours[0] / floor[0]:.2f} times the floor of {floor[0]:.2f} s")
        print(f"  {stages}")


if __name__ == "__main__":
    main()
