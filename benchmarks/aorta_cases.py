"""Writes the case list that the bundled aorta model is trained on.

It is the data folder's own list, plus scans that show what is not aorta: the pelvis and thighs of a training
patient, and the abdomens of the pancreas folder, in which a model labels the aorta.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from medengine import Engine, Grid, Image, Labels, io, ops

WHOLE_SCAN = "tcga_thca_a4ma"
# The aorta divides about 45 mm above this.
BELOW_BIFURCATION_MM = -1255
# Cut from the top of each abdomen, where the aortic root may dip in as a piece of its own.
HEART_MM = 20


def pelvis(data: Path) -> tuple[Image, Labels]:
    whole = io.read_image(data / "aorta" / "whole" / f"{WHOLE_SCAN}.nii.gz").upright()
    low, high = whole.grid.bounds_mm
    ct = whole[whole.grid.box_around([low, [*high[:2], BELOW_BIFURCATION_MM]])]
    return ct, Labels(np.zeros(ct.grid.shape, np.uint8), ct.grid, {})


def abdomens(data: Path, model: Path | None) -> Iterator[tuple[Path, Image, Labels]]:
    """Of all that the model marks, the aorta is the piece that runs through the most slices."""
    network: Any = Engine().prepare("aorta", model=model).methods["segmentation"]
    for path in sorted(data.glob("pancreas/*/[av]*.nii.gz")):
        ct = io.read_image(path, modality="CT").upright()
        grid = Grid.covering(*ct.grid.bounds_mm, network.preprocessing.spacing_mm)
        found = network.look(ct, grid)[1]
        low, high = ct.grid.bounds_mm
        ct = ct[ct.grid.box_around([low, high - (0, 0, HEART_MM)])]
        pieces, _ = ndimage.label(ops.resample(Image(found.cpu().numpy(), grid), ct.grid).array > 0.5)
        longest = 1 + np.argmax([box[0].stop - box[0].start for box in ndimage.find_objects(pieces)])
        yield path, ct, Labels(np.uint8(pieces == longest), ct.grid, {"aorta": 1})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", type=Path, help="labels the abdomens [the bundled model]")
    parser.add_argument("--validation", nargs="+", default=[], help="training cases to hold out")
    call = parser.parse_args()
    call.out.mkdir(parents=True, exist_ok=True)

    def written(case: str, patient: str, ct: Image, labels: Labels) -> dict[str, str]:
        files = {"input": f"{case}.nii.gz", "labels": f"{case}_labels.nii.gz"}
        io.write_image(ct, call.out / files["input"])
        io.write_image(labels, call.out / files["labels"])
        return {"case": case, "split": "train", "patient": patient} | files

    listed = io.read_case_list(call.data / "aorta" / "cases.csv", ["input", "labels"])
    rows: list[dict[str, Any]] = [{"case": row.case, **row.values, **row.paths} for row in listed]
    for row in rows:
        if row["case"] in call.validation and row["split"] == "train":
            row["split"] = "validation"
    patient = next(row["patient"] for row in rows if row["case"] == WHOLE_SCAN)
    rows.append(written("pelvis", patient, *pelvis(call.data)))
    for path, ct, labels in abdomens(call.data, call.model):
        rows.append(written(f"{path.parent.name}_{path.name.split('.')[0]}", path.parent.name, ct, labels))
    names = ("case", "split", "patient", "input", "labels")
    io.write_table(call.out / "cases.csv", {name: [row.get(name) for row in rows] for name in names})


if __name__ == "__main__":
    main()
