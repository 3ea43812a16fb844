"""PI-CAI's layout: `PATIENT/PATIENT_STUDY_t2w.mha` and the `picai_labels` repository, in one folder."""

from collections.abc import Sequence
from pathlib import Path

from medengine import InputError
from medengine.learning import Example
from medengine_prostate.training.grades import GRADES

SUFFIXES = {"t2": "t2w", "adc": "adc", "dwi": "hbv"}
GLANDS = "anatomical_delineations/whole_gland/AI/Bosma22b"
LESIONS = "csPCa_lesion_delineations"
GRADED = {grade: name for name, grade in GRADES.items() if grade > 1}
# The best source first. In the binary masks, 1 stands for any grade from 2.
LESION_SOURCES = {
    "human_expert/resampled": GRADED,
    "human_expert/Pooch25": GRADED | {1: "isup_2"},
    "AI/Bosma22a": GRADED | {1: "isup_2"},
}
# Folders may be links, which a recursive pattern would not follow.
DEPTHS = ("", "*/", "*/*/", "*/*/*/")


def find_picai(folder: Path) -> Sequence[Example] | None:
    """None if the folder is not in this layout."""
    if (folder / "cases.csv").is_file() or not (scans := _find(folder, "[!.]*_*_t2w.mha")):
        return None
    if not (found := _find(folder, LESIONS)):
        raise InputError(f"{folder}: holds PI-CAI's images but not its labels; put picai_labels beside them")
    by_case = {scan.name.removesuffix("_t2w.mha"): scan for scan in scans}
    return [_example(case, scan, found[0].parent) for case, scan in sorted(by_case.items())]


def _find(folder: Path, pattern: str) -> list[Path]:
    return sorted(path.absolute() for depth in DEPTHS for path in folder.glob(depth + pattern))


def _example(case: str, scan: Path, labels: Path) -> Example:
    paths = {key: scan.with_name(f"{case}_{suffix}.mha") for key, suffix in SUFFIXES.items()}
    paths["gland"] = labels / GLANDS / f"{case}.nii.gz"
    values = {"patient": case.split("_")[0]}
    for source, codes in LESION_SOURCES.items():
        if (mask := labels / LESIONS / source / f"{case}.nii.gz").is_file():
            return Example(case, paths | {"lesions": mask}, values, {"lesions": codes})
    return Example(case, paths, values)
