"""How fast scans are read, beside SimpleITK in the same run.

python benchmarks/reading.py --data FOLDER

The inputs are made from the folder's real slices, so they have real headers and compress like real scans.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk

from medengine import Grid, Image
from medengine.io import read_image, write_image

REPEATS = 5
MEASURE_ALONE = """
import os, re, sys, time
from medengine.io import read_image
import medengine.io.dicom.series, nibabel
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before, start, user = peak(), time.perf_counter(), os.times().user
read_image(sys.argv[1], modality="CT")
print(time.perf_counter() - start, (peak() - before) / 1024, os.times().user - user)
"""


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def compare(
    title: str, ours: Callable[[], object], theirs: Callable[[], object], repeats: int = REPEATS
) -> None:
    """The best time of each, taking turns."""
    mine, peer = np.min([(seconds(ours), seconds(theirs)) for _ in range(repeats)], axis=0)
    print(f"{title}: {mine:.3f} s; SimpleITK {peer:.3f} s; {peer / mine:.1f}x", flush=True)


def write_series(template: Path, folder: Path, count: int, number: int = 1, step_mm: float = 0.5) -> Path:
    dataset = pydicom.dcmread(template)
    dataset.SeriesInstanceUID, dataset.SeriesNumber = f"2.25.{number}", number
    folder.mkdir(exist_ok=True)
    for index in range(count):
        dataset.SOPInstanceUID, dataset.InstanceNumber = f"2.25.{number}.{index}", index + 1
        dataset.ImagePositionPatient[2] = round(-index * step_mm, 3)
        dataset.save_as(folder / f"{number}_{index}")
    return folder


def itk_series(folder: Path, series_uid: str = "") -> Any:
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(str(folder), series_uid))
    return reader.Execute()


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def series_speed(data: Path, scratch: Path) -> None:
    for name, count in (
        ("feet_first", 600),
        ("gantry_tilt", 600),
        ("feet_first", 60),
        ("jpeg2000", 60),
        ("jpeg_lossless", 60),
    ):
        with tempfile.TemporaryDirectory(dir=scratch) as place:
            folder = write_series(data / "dicom" / name / "00.dcm", Path(place), count)
            ours = read_image(folder, modality="CT").array
            assert np.array_equal(ours, np.maximum(sitk.GetArrayFromImage(itk_series(folder)), -1024))
            compare(
                f"{count} slices of {name}",
                lambda f=folder: read_image(f, modality="CT"),
                lambda f=folder: itk_series(f),
            )


def choosing(data: Path, scratch: Path) -> None:
    for number in range(1, 51):
        write_series(data / "dicom/feet_first/00.dcm", scratch, 100, number, 2 if number == 7 else 1)
    before = bytes_read()
    assert read_image(scratch, modality="CT").source.choices["series"] == "7"
    read, stored = bytes_read() - before, sum(file.stat().st_size for file in scratch.iterdir())
    print(
        f"5,000 files: read {read / 1e6:.0f} of {stored / 1e6:.0f} MB; the series is {stored / 50e6:.0f} MB"
    )
    compare(
        "1 series of 50", lambda: read_image(scratch, modality="CT"), lambda: itk_series(scratch, "2.25.7"), 1
    )


def scan_of(data: Path, count: int) -> Image:
    """Real slices with their noise put back, which the sample's rounding removed."""
    real = read_image(data / "aorta/whole/lidc_0063.nii.gz").array
    real += np.random.default_rng(0).integers(-4, 5, real.shape, dtype=np.int16)
    return Image(real[np.arange(count) % len(real)], Grid.upright((count, 512, 512), 0.7))


def nifti_speed(data: Path, scratch: Path) -> None:
    scan, path = scan_of(data, 300), scratch / "scan.nii.gz"
    write_image(scan, path)
    compare(
        "read 512 x 512 x 300 .nii.gz", lambda: read_image(path, modality="CT"), lambda: sitk.ReadImage(path)
    )
    mask = np.zeros(scan.grid.shape, np.uint8)
    mask[20:280, 200:300, 220:300] = scan.array[20:280, 200:300, 220:300] > -200
    theirs = sitk.GetImageFromArray(mask)
    compare(
        "write its mask",
        lambda: write_image(Image(mask, scan.grid), path),
        lambda: sitk.WriteImage(theirs, path),
    )


def scaling(data: Path, scratch: Path) -> None:
    costs: dict[str, list[Any]] = {"NIfTI": [], "DICOM": []}
    for count in (300, 3000):
        write_image(scan_of(data, count), scratch / f"{count}.nii.gz")
        write_series(data / "dicom/feet_first/00.dcm", scratch / str(count), count)
        os.sync()
        for form, path in zip(costs, (scratch / f"{count}.nii.gz", scratch / str(count)), strict=True):
            command = [sys.executable, "-c", MEASURE_ALONE, str(path)]
            runs = [np.array(subprocess.check_output(command).split(), float) for _ in range(REPEATS)]
            costs[form].append(np.min(runs, axis=0))
    for form, (usual, large) in costs.items():
        print(
            f"{form}, 300 to 3,000 slices: {usual[0]:.2f} to {large[0]:.2f} s ({large[0] / usual[0]:.1f}x), "
            f"{usual[1]:.0f} to {large[1]:.0f} MiB ({large[1] / usual[1]:.1f}x), "
            f"CPU time outside the kernel {large[2] / usual[2]:.1f}x"
        )


def main() -> None:
    parts = {"series": series_speed, "choosing": choosing, "nifti": nifti_speed, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    arguments = parser.parse_args()
    sitk.ProcessObject.SetGlobalWarningDisplay(False)
    for part in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
