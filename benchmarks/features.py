"""Times every feature through the command and through warm Python, on small and large generated inputs.

Each is set beside its floor. For the command that is a process that imports SimpleITK (and torch, where the
feature needs it) and reads the same files; for Python it is SimpleITK reading them.
"""

import argparse
import functools
import json
import shutil
import sys
import tempfile
import timeit
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import SimpleITK
from processes import MEDENGINE, timed

import medengine
from medengine import Grid, Image, Labels, io, ops
from medengine_aorta.synthetic import generate_chest
from medengine_pdac import segmenter as pdac
from medengine_pdac.synthetic import generate as generate_abdomen
from medengine_prostate import segmenters as prostate
from medengine_prostate.synthetic import generate_study

# How much finer than generated the voxels are.
SIZES = {"small": (1, 1, 1), "large": (1.5, 2.3, 2.3)}


@dataclass(frozen=True)
class Feature:
    title: str
    command: str
    files: dict[str, Path]
    settings: dict[str, object] = field(default_factory=dict)
    torch: bool = True


def saved(folder: Path, size: str, **images: Image) -> dict[str, Path]:
    folder = Path(tempfile.mkdtemp(dir=folder))
    for key, image in images.items():
        finer = Grid(
            tuple(np.multiply(image.grid.shape, SIZES[size]).astype(int) - 1),
            image.grid.affine @ np.diag([*np.divide(1, SIZES[size]), 1]),
        )
        moved = ops.resample(image, finer)
        whole = moved if isinstance(moved, Labels) else Image(moved.array.astype(image.array.dtype), finer)
        io.write_image(whole, folder / f"{key}.nii.gz")
    return {key: folder / f"{key}.nii.gz" for key in images}


def unmarked(model: Path, folder: Path) -> Path:
    """A demo model that takes files, for timing alone."""
    copy = Path(shutil.copytree(model, tempfile.mkdtemp(dir=folder), dirs_exist_ok=True))
    (copy / "card.json").write_text(
        json.dumps(json.loads((copy / "card.json").read_bytes()) | {"demo": False})
    )
    return copy


def _whole(labels: Labels) -> Labels:
    return Labels(labels.array.clip(0, 1), labels.grid, {"aorta": 1})


def features(folder: Path, size: str, seed: int) -> Iterator[Feature]:
    save = functools.partial(saved, folder, size)
    first, second, abdomen = (
        generate_chest(seed),
        generate_chest(seed + 1),
        generate_abdomen(seed, tumour=True),
    )
    chest, other = save(input=first.ct, mask=first.labels), save(input=second.ct, mask=second.labels)
    ct, mask, aorta = {"input": chest["input"]}, {"mask": chest["mask"]}, {"plugin": "aorta"}
    yield Feature("aorta", "run", ct, aorta)
    yield Feature("aorta, mask", "run", mask, aorta, torch=False)
    yield Feature("aorta, growth", "run", ct | {"prior": other["input"]}, aorta)
    yield Feature("aorta, exports", "run", chest, aorta | {"export": "markups,mesh"}, torch=False)
    yield Feature("aorta, radiomics", "run", chest, aorta | {"measurement": "radiomics"}, torch=False)
    yield Feature("deeds", "register", {"fixed": chest["input"], "moving": other["input"]})
    masks = save(fixed=_whole(first.labels), moving=_whole(second.labels))
    yield Feature("shape", "register", masks, {"registration": "shape"}, torch=False)
    phases = save(venous=abdomen.venous, arterial=abdomen.arterial)
    yield Feature("pdac", "run", phases, {"plugin": "pdac", "model": unmarked(pdac.BUNDLED, folder)})
    study = save(**generate_study(9000 + seed).images)
    yield Feature(
        "prostate", "run", study, {"plugin": "prostate", "model": unmarked(prostate.BUNDLED, folder)}
    )
    rows = "".join(f"{number},{one['input']},{one['mask']}\n" for number, one in enumerate((chest, other)))
    (cases := folder / f"{size}.csv").write_text("case,input,labels\n" + rows)
    listed = {"plugin": "aorta", "cases": cases}
    scans = {"a": chest["input"], "b": other["input"]}
    yield Feature("cohort of 2", "run", scans, listed)
    yield Feature("evaluate 2", "evaluate", scans, listed)
    brief = {"model": "bundled", "preset": "small", "steps": 5, "validation": 0}
    yield Feature("train 5 steps", "train", scans, listed | brief)


def in_python(engine: medengine.Engine, command: str, plugin: str = "", **values: object) -> None:
    if command == "register":
        medengine.register(**values)
    elif command == "run":
        (medengine.run_cohort if "cases" in values else engine.run)(plugin, **values)
    else:
        getattr(medengine, command)(plugin, **values)


def row(feature: Feature, engine: medengine.Engine, folder: Path) -> str:
    files = list(map(str, feature.files.values()))
    values = feature.settings | ({} if "cases" in feature.settings else feature.files)
    reader = f"import sys, SimpleITK{', torch' * feature.torch}; list(map(SimpleITK.ReadImage, sys.argv[1:]))"
    floor = timed([sys.executable, "-c", reader, *files])[0]
    words = [f"{key}={value}" for key, value in values.items()]
    command = timed([*MEDENGINE, feature.command, *words, f"out={tempfile.mkdtemp(dir=folder)}"])[0]
    read = timeit.timeit(lambda: list(map(SimpleITK.ReadImage, files)), number=1)
    warm = timeit.timeit(
        lambda: in_python(engine, feature.command, **values, out=tempfile.mkdtemp(dir=folder)), number=1
    )
    return f"{feature.title:18}{command:9.2f}{floor:7.2f}{command / floor:7.1f}{warm:9.2f}{read:7.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=71)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--only", nargs="+", help="the features whose titles start so")
    call = parser.parse_args()
    print(f"medengine --help: {min(timed([*MEDENGINE, '--help'])[0] for _ in range(3)):.2f} s")
    engine = medengine.Engine()
    engine.run("aorta")
    with tempfile.TemporaryDirectory() as folder:
        for size in call.sizes:
            print(f"\n{size + ', seconds':18}{'command':>9}{'floor':>7}{'ratio':>7}{'Python':>9}{'floor':>7}")
            for feature in features(Path(folder), size, call.seed):
                if feature.title.startswith(tuple(call.only or [""])):
                    print(row(feature, engine, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
