"""Inputs for the cohort's tests, and ways to read its outputs."""

import csv
import json

from io_samples import body, folder_of, slices
from medengine import io


def scan(size):
    image = body()
    image.array[:, 8:12, 9:15].flat[:size] = 900
    return image


def write_scan(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    io.write_image(scan(size), path)
    return path


def write_study(folder, size, patient, study, date, number=1, **tags):
    tags |= {"PatientID": patient, "StudyInstanceUID": f"2.25.90909{study}", "StudyDate": date}
    return folder_of(slices(scan(size), number, PatientName="Doe^Jane", **tags), folder)


def write_list(folder, sizes, **columns):
    """Case `cN` has the Nth size. A column is a list, or a dict by N."""
    names = [f"c{at}" for at in range(len(sizes))]
    for name, size in zip(names, sizes, strict=True):
        if not (path := folder / "scans" / f"{name}.nii.gz").exists():
            write_scan(path, size)
    table = {"case": names, "input": [f"scans/{name}.nii.gz" for name in names]}
    for name, cells in columns.items():
        table[name] = [cells.get(at) for at in range(len(sizes))] if isinstance(cells, dict) else cells
    with (folder / "cases.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
    return folder / "cases.csv"


def summary(out):
    return io.read_table(out / "summary.csv")


def assert_whole(out):
    """Every case's folder holds exactly the files that were written, unchanged. Returns the cases."""
    folders = [path for path in out.glob("[!.]*") if path.is_dir()]
    for folder in folders:
        written = json.loads((folder / ".medengine.json").read_text())["sha256"]
        assert {file.name: io.file_sha256(file) for file in folder.glob("[!.]*")} == written
        assert io.read_result(folder)["status"]
    return {folder.name for folder in folders}
