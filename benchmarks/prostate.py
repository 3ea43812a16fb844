"""The figures of docs/prostate.md.

python benchmarks/prostate.py generated          the bundled model on generated studies that it has not seen
python benchmarks/prostate.py stitching          stitched patches beside one patch for each pixel
python benchmarks/prostate.py speed --data DATA --model MODEL
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

import medengine
from medengine import Array, io, learning, ops
from medengine.commands.terminal import print_table
from medengine_prostate import networks, synthetic
from medengine_prostate.names import CLASSES, SEQUENCES, patch_network
from medengine_prostate.preprocessing import as_labels
from medengine_prostate.segmenters import BUNDLED
from medengine_prostate.training.scores import pixel_auc

# The bundled model was trained on the seeds from 0, and settings were chosen on those from 500.
TEST_SEED = 1000
PATCHES_AT_ONCE = 128


def unlocked(folder: Path) -> Path:
    """The bundled model without its demo mark, so that it reads generated studies from files."""
    shutil.copytree(BUNDLED, folder)
    card = json.loads((folder / "card.json").read_text())
    (folder / "card.json").write_text(json.dumps(card | {"demo": False}))
    return folder


def generated(options: argparse.Namespace, model: Path, scratch: Path) -> None:
    cases = synthetic.write_cohort(scratch / "cohort", 0, options.cases or 20, options.seed)
    evaluation = medengine.evaluate("prostate", cases=cases, model=model, threads=options.threads)
    for name, table in evaluation.tables.items():
        if name != "cases":
            print_table(table)


def one_by_one(network: torch.nn.Module, channels: Array, pixels: int, where: Array) -> Array:
    """The centre of a patch for each wanted pixel (K, N), in batches."""
    half = pixels // 2
    padded = functional.pad(torch.from_numpy(channels), [half] * 4)
    patches = padded.unfold(2, pixels, 1).unfold(3, pixels, 1).movedim(0, 3)
    with torch.inference_mode():
        batches = torch.from_numpy(np.argwhere(where)).split(PATCHES_AT_ONCE)
        centres = [network(patches[*places.T])[..., half, half].softmax(1) for places in batches]
    return torch.cat(centres).T.numpy()


def stitching(options: argparse.Namespace, model: Path, scratch: Path) -> None:
    """The slow way is spared all pixels outside the gland; stitching does the whole box."""
    engine = medengine.Engine(model=model, threads=options.threads, device="cpu")
    method = engine.prepare("prostate").methods["lesion_segmentation"]
    nets = {
        size: method.network(patch_network("adc+dwi", size), networks.build_patch) for size in method.sizes
    }
    ways = {
        "stitched": lambda net, x, size, where: networks.stitched(net, x, size)[:, where],
        "one patch per pixel": one_by_one,
    }
    seconds, pixels = defaultdict(float), defaultdict(list)
    for seed in range(options.seed, options.seed + (options.cases or 8)):
        study = synthetic.generate_study(seed)
        made = engine.run("prostate", **study.images).images
        images = {"adc": made["adc_aligned"], "dwi": made["dwi_aligned"], "gland": as_labels(made["mask"])}
        channels, gland = method.preprocessing.patch_channels(images, "adc+dwi")
        where = gland.array > 0
        truth = np.minimum(ops.resample(study.grades, gland.grid).array[where], 2)
        for way, run in ways.items():
            start = time.perf_counter()
            mean = np.mean([run(net, channels, size, where) for size, net in nets.items()], axis=0)
            seconds[way] += time.perf_counter() - start
            for value, name in enumerate(CLASSES, start=1):
                pixels[way, name].append((mean[value][truth == value], mean[value][truth != value]))
    rows = [
        {"way": way, "seconds": f"{taken:.2f}", "ratio": taken / seconds["stitched"]}
        | {f"{name}_auc": f"{pixel_auc(pixels[way, name]):.4f}" for name in CLASSES}
        for way, taken in seconds.items()
    ]
    print_table(learning.columns(rows))


def speed(options: argparse.Namespace, model: Path, scratch: Path) -> None:
    """From files to a result folder with its report, with the networks already loaded."""
    engine, rows = medengine.Engine(model=model, threads=options.threads, device="cpu"), []
    studies = io.read_case_list(options.data / "prostate" / "cases.csv", SEQUENCES)
    whole = [study for study in studies if study.paths.keys() >= set(SEQUENCES)]
    for study in [whole[0], *whole]:
        start = time.perf_counter()
        result = engine.run("prostate", **study.paths, out=scratch / "result")
        stages = {key: result.provenance["seconds"][key] for key in ("gland_segmentation", "alignment")}
        stages["lesions"] = result.provenance["seconds"]["lesion_segmentation"]
        rows.append({"case": study.case, **stages, "total": time.perf_counter() - start})
    print_table(learning.columns(rows[1:]))
    totals = [row["total"] for row in rows[1:]]
    print(f"median {statistics.median(totals):.2f} s, longest {max(totals):.2f} s")


def main() -> None:
    parts = {part.__name__: part for part in (generated, stitching, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--cases", type=int)
    parser.add_argument("--seed", type=int, default=TEST_SEED)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if options.part == "speed" and not (options.data and options.model):
        parser.error("speed needs --data and a --model that was trained on real scans")
    with tempfile.TemporaryDirectory() as scratch:
        parts[options.part](options, options.model or unlocked(Path(scratch, "model")), Path(scratch))


if __name__ == "__main__":
    main()
