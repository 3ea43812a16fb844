"""Writes the case list that the bundled aorta model is trained on.

It is the data folder's own list plus a scan with no aorta: the pelvis and thighs of a training patient.
"""

import argparse
from pathlib import Path

import numpy as np

from medengine import Labels, io

WHOLE_SCAN = "tcga_thca_a4ma"
# The aorta divides about 45 mm above this.
BELOW_BIFURCATION_MM = -1255


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    call = parser.parse_args()
    call.out.mkdir(parents=True, exist_ok=True)
    whole = io.read_image(call.data / "aorta" / "whole" / f"{WHOLE_SCAN}.nii.gz").upright()
    low, high = whole.grid.bounds_mm
    pelvis = whole[whole.grid.box_around([low, [*high[:2], BELOW_BIFURCATION_MM]])]
    io.write_image(pelvis, call.out / "pelvis.nii.gz")
    io.write_image(Labels(np.zeros(pelvis.grid.shape, np.uint8), pelvis.grid, {}), call.out / "empty.nii.gz")
    listed = io.read_case_list(call.data / "aorta" / "cases.csv", ["input", "labels"])
    rows = [{"case": row.case, **row.values, **row.paths} for row in listed]
    patient = next(row for row in rows if row["case"] == WHOLE_SCAN)
    rows.append(patient | {"case": "pelvis", "input": "pelvis.nii.gz", "labels": "empty.nii.gz"})
    names = ("case", "split", "patient", "contrast", "input", "labels")
    io.write_table(call.out / "cases.csv", {name: [row.get(name) for row in rows] for name in names})


if __name__ == "__main__":
    main()
