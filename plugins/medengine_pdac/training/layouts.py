"""Folders of labelled cases beyond the engine's own layouts, which include the Decathlon's."""

import math
from collections.abc import Iterator
from pathlib import Path

from medengine import InputError, io, learning
from medengine_pdac.names import LABELS

STRUCTURES = io.Structures(
    names={
        "pancreas": ("pancreas", "pancreas_parenchyma"),
        "duct": ("pancreatic_duct",),
        "tumour": ("tumor", "cancer", "pdac", "pdac_lesion", "pancreatic_tumor", "pancreatic_lesion", "mass"),
    },
    codings=(LABELS,),
    minor_share=math.inf,
    nested=True,
)
# Its veins (2), arteries (3) and bile duct (6) are background.
PANORAMA_CODES = {4: "pancreas", 5: "duct", 1: "tumour"}
PANORAMA_FOLDERS = ("automatic_labels", "manual_labels")
PANORAMA_SCAN = "_0000.nii.gz"


def find_examples(folder: Path) -> list[learning.Example] | None:
    if (folder / "cases.csv").exists() or (folder / "dataset.json").exists():
        return None
    return list(_panorama(folder)) or list(_case_folders(folder)) or None


def _panorama(folder: Path) -> Iterator[learning.Example]:
    """The scans come in batches and the labels all at once, so labels without a scan are passed over."""
    labels = {
        file.name.removesuffix(".nii.gz"): file
        for name in PANORAMA_FOLDERS
        for file in folder.rglob(f"{name}/[!.]*.nii.gz")
    }
    if not labels:
        return
    scans = {file.name.removesuffix(PANORAMA_SCAN): file for file in folder.rglob(f"[!.]*{PANORAMA_SCAN}")}
    if not scans:
        raise InputError(f"{folder}: holds PANORAMA's labels but none of its scans (*{PANORAMA_SCAN})")
    for case, scan in sorted(scans.items()):
        paths = {"venous": scan} | ({"labels": labels[case]} if case in labels else {})
        yield learning.Example(case, paths, {"patient": case.partition("_")[0]}, {"labels": PANORAMA_CODES})


def _case_folders(folder: Path) -> Iterator[learning.Example]:
    """A folder for each case, with `venous.*`, `labels.*` and perhaps `arterial.*`; others are skipped."""
    for case in sorted(path for path in folder.glob("[!.]*") if path.is_dir()):
        named = {
            path.name.partition(".")[0].casefold(): path for path in sorted(case.iterdir(), reverse=True)
        }
        if "labels" in named:
            yield learning.Example(
                case.name, {key: named[key] for key in named.keys() & {"venous", "arterial", "labels"}}
            )
