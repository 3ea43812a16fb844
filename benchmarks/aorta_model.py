"""How aorta models hold up under aneurysms, tumours, calcium, noise, streaks, thick slices and tilt.

Each changed scan goes through the whole pipeline. Aneurysms are compared with the pipeline's sweep of the
stretched labels, and every other change with the same model's result on the unchanged scan.
"""

import argparse
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import aorta_stress as stress
import numpy as np
from aorta_stress import Scan, Site
from scipy import ndimage

from medengine import Engine, Grid, Result, io, learning
from medengine_aorta.pipeline import STRUCTURES
from medengine_aorta.synthetic import generate_chest

SITES = ("mid_ascending", "mid_descending")
NEAR_MM = 20

Run = Callable[..., Result]
Figures = Iterator[tuple[str, str, float]]


def points_mm(result: Result) -> np.ndarray:
    return np.column_stack([result.tables["profile"][f"{axis}_mm"] for axis in "xyz"])


def site_of(result: Result, name: str) -> Site:
    position, points = result.measurements["positions"][name], points_mm(result)
    row = int(np.linalg.norm(points - position["point_mm"], axis=1).argmin())
    tangent = points[row + 4] - points[row - 4]
    return Site(points[row], tangent / np.linalg.norm(tangent), position["max_diameter_mm"])


def widest_mm(result: Result, site: Site) -> float:
    """NaN unless every section near the site was measured."""
    if result.failed:
        return np.nan
    near = np.linalg.norm(points_mm(result) - site.point_mm, axis=1) < NEAR_MM
    return (
        float(np.max(np.asarray(result.tables["profile"]["max_diameter_mm"])[near])) if near.any() else np.nan
    )


def position_mm(result: Result, name: str) -> float:
    return (result.measurements.get("positions", {}).get(name) or {}).get("max_diameter_mm", np.nan)


def overlap(result: Result, reference: Result) -> float:
    if result.failed:
        return 0.0
    truth = reference.images["mask"]
    return learning.dice(learning.on_grid(result.images["mask"], truth.grid).array > 0, truth.array > 0)


def protocols(scan: Scan, reference: Result, runs: dict[str, Run], clean: dict[str, Result]) -> Figures:
    changes = {
        "noise of 60 HU": stress.with_noise,
        "5 mm slices": stress.in_thick_slices,
        "streaks": stress.with_streaks,
    }
    for title, change in changes.items():
        changed = change(scan)
        for model, run in runs.items():
            result = run(input=changed.ct)
            yield model, f"Dice, {title}", overlap(result, reference)
            for name in SITES:
                yield (
                    model,
                    f"{title}: mid positions, mm",
                    position_mm(result, name) - position_mm(clean[model], name),
                )
    turned = stress.tilted(scan)
    truth = next(iter(runs.values()))(input=turned.ct, mask=turned.labels)
    for model, run in runs.items():
        yield model, "Dice, tilted", overlap(run(input=turned.ct), truth)


def neighbours(scan: Scan, sites: dict[str, Site], runs: dict[str, Run], clean: dict[str, Result]) -> Figures:
    changes = {
        "tumour on the wall": (stress.with_tumour, SITES),
        "collapsed lung": (functools.partial(stress.with_tumour, radius_mm=45, lung_only=True), SITES[1:]),
        "4 mm of calcium": (stress.with_calcium, SITES),
    }
    for title, (change, names) in changes.items():
        changed = functools.reduce(change, [sites[name] for name in names], scan)
        for model, run in runs.items():
            result = run(input=changed.ct)
            for name in names:
                if change is stress.with_calcium:
                    error = position_mm(result, name) - position_mm(clean[model], name)
                else:
                    error = widest_mm(result, sites[name]) - widest_mm(clean[model], sites[name])
                yield model, f"{title}, mm", error


def aneurysms(scan: Scan, sites: dict[str, Site], runs: dict[str, Run], contrast: bool) -> Figures:
    for name, site in sites.items():
        for diameter in (50, 60, 80):
            wide = stress.stretched(scan, site, diameter)
            truth = widest_mm(
                next(iter(runs.values()))(input=wide.ct, mask=wide.labels, trust_shape=True), site
            )
            versions = {f"{diameter} mm aneurysm, {name.removeprefix('mid_')}, mm": wide}
            if contrast and diameter == 60 and name == "mid_descending":
                versions["60 mm aneurysm with thrombus, descending, mm"] = stress.with_thrombus(wide, site)
            for title, version in versions.items():
                for model, run in runs.items():
                    yield model, title, widest_mm(run(input=version.ct), site) - truth


def figures(row: io.CaseRow, runs: dict[str, Run]) -> Figures:
    ct = io.read_image(row.paths["input"], modality="CT")
    scan = Scan(ct.upright(), io.read_labels(row.paths["labels"], STRUCTURES, like=ct).upright())
    reference = next(iter(runs.values()))(input=scan.ct, mask=scan.labels)
    sites = {name: site_of(reference, name) for name in SITES}
    clean = {model: run(input=scan.ct) for model, run in runs.items()}
    for model, result in clean.items():
        yield model, "Dice", overlap(result, reference)
        for name in SITES:
            yield (
                model,
                "mid positions against labels, mm",
                position_mm(result, name) - sites[name].diameter_mm,
            )
    yield from protocols(scan, reference, runs, clean)
    yield from neighbours(scan, sites, runs, clean)
    yield from aneurysms(scan, sites, runs, row.values["contrast"] == "yes")


def strays(data: Path, engine: Engine, folder: Path | None) -> Iterator[tuple[str, float]]:
    """The network alone on an uncropped test scan, and the pipeline on generated chests that it never saw."""
    network = engine.prepare("aorta", model=folder).methods["segmentation"]
    ct = io.read_image(data / "aorta" / "whole" / "lidc_0063.nii.gz", modality="CT")
    grid = Grid.covering(*ct.grid.bounds_mm, network.preprocessing.spacing_mm)
    pieces, _ = ndimage.label(network.look(ct, grid)[1].cpu().numpy() > 0.5)
    volumes_ml = np.sort(np.bincount(pieces.ravel())[1:]) * grid.voxel_volume_mm3 / 1000
    yield "stray marks on a whole scan, ml", float(volumes_ml[:-1].sum())
    for seed, contrast in ((1, True), (2, False)):
        chest = generate_chest(seed, contrast=contrast)
        truth = engine.run("aorta", input=chest.ct, mask=chest.labels)
        yield "Dice, generated chests", overlap(engine.run("aorta", input=chest.ct, model=folder), truth)


def describe(title: str, values: list[float]) -> str:
    if title.startswith("Dice"):
        return f"{np.mean(values):.3f}, lowest {min(values):.3f}"
    known = [value for value in values if np.isfinite(value)]
    parts = [f"{np.mean(np.abs(known)):.1f}, worst {max(known, key=abs):+.1f}"] if known else []
    lost = len(values) - len(known)
    return "; ".join(parts + [f"{lost} of {len(values)} not measured"] * bool(lost))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", type=Path, nargs="+", default=[None], help="[the bundled model]")
    parser.add_argument("--cases", nargs="+", help="[the test split]")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--verbose", action="store_true", help="print every single figure too")
    call = parser.parse_args()
    engine = Engine(threads=call.threads)
    runs = {
        model.name if model else "bundled": functools.partial(engine.run, "aorta", model=model)
        for model in call.model
    }
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in io.read_case_list(call.data / "aorta" / "cases.csv", ["input", "labels"]):
        if row.case in call.cases if call.cases else row.values["split"] == "test":
            for model, title, value in figures(row, runs):
                found[title][model].append(value)
                if call.verbose:
                    print(f"{row.case}, {model}, {title}: {value:.4f}", flush=True)
    for name, folder in zip(runs, call.model, strict=True):
        for title, value in () if call.cases else strays(call.data, engine, folder):
            found[title][name].append(value)
    print("| figure (mean, or mean absolute error) |", " | ".join(runs), "|\n|---|" + "---|" * len(runs))
    for title, by_model in found.items():
        print(f"| {title} |", " | ".join(describe(title, by_model[model]) for model in runs), "|")


if __name__ == "__main__":
    main()
