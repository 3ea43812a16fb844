"""The paper's six variants on a generated cohort, with equal steps and unseen test cases.

python benchmarks/pdac_experiment.py --work FOLDER [key=value ...]

The keys go to `medengine train`, as in `matching=false`. What the folder already holds is reused.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

import medengine
from medengine import Runtime, learning
from medengine.commands.terminal import print_table
from medengine_pdac import synthetic
from medengine_pdac.names import LABELS
from medengine_pdac.networks import Align, build
from medengine_pdac.preprocessing import Preprocessing, clipped

SECOND_ROUND = {"steps": 900, "learning_rate": 0.005, "seed": 1}


def tumour_patches(preprocessing: Preprocessing) -> Iterator[tuple[torch.Tensor, torch.Tensor, np.ndarray]]:
    """Of each validation tumour: both phases around it, its mask, and its true motion as z, y, x in mm."""
    first, side = synthetic.FIRST_SEEDS["val"], preprocessing.patch_voxels
    for seed in range(first, first + synthetic.SIZES["val"], 2):
        abdomen = synthetic.generate(seed, tumour=True)
        tumour = abdomen.labels.array == LABELS["tumour"]
        centre, grid = np.argwhere(tumour).mean(axis=0), abdomen.labels.grid
        corner = np.clip(centre.astype(int) - side // 2, 0, np.subtract(grid.shape, side))
        box = tuple(slice(start, start + side) for start in corner)
        hu = [clipped(phase, grid[box], Runtime()) for phase in (abdomen.venous, abdomen.arterial)]
        point = grid.to_world(centre)
        x = preprocessing.normalised(torch.from_numpy(np.stack(hu)))
        yield x[None], torch.from_numpy(tumour[box]), (abdomen.motion.to_fixed(point) - point)[::-1]


def fields(model: learning.Model) -> Iterator[dict[str, object]]:
    """Whether the fields, which nothing supervises, follow the tumour's motion."""
    preprocessing = model.read("preprocessing", Preprocessing)
    patches = list(tumour_patches(preprocessing))
    true = np.array([motion for *_, motion in patches])
    for name in sorted({"late", "slow"} & model.card.architecture.keys()):
        network = learning.for_inference(model.load(name, build), torch.device("cpu"))
        found: dict[int, list[np.ndarray]] = {}
        for x, tumour, _ in patches:
            for field in fields_of(network, x):
                voxel_mm = preprocessing.spacing_mm * x.shape[-1] / field.shape[-1]
                fine = nn.functional.interpolate(field, x.shape[2:], mode="trilinear")[0]
                found.setdefault(round(voxel_mm), []).append(voxel_mm * fine[:, tumour].mean(dim=1).numpy())
        for voxel_mm, vectors in found.items():
            centred = [(part - np.mean(part, axis=0)).ravel() for part in (vectors, true)]
            yield {
                "network": name,
                "features, mm": voxel_mm,
                "motion, mm": np.linalg.norm(true, axis=1).mean(),
                "left, mm": np.linalg.norm(true - vectors, axis=1).mean(),
                "correlation": np.corrcoef(*centred)[0, 1],
            }


def fields_of(network: nn.Module, x: torch.Tensor) -> list[torch.Tensor]:
    found = []
    aligns = [module for module in network.modules() if isinstance(module, Align)]
    hooks = [
        one.register_forward_pre_hook(lambda own, pair: found.append(own.field(*pair))) for one in aligns
    ]
    network(x)
    for hook in hooks:
        hook.remove()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("keys", nargs="*")
    given = parser.parse_args()
    cohort, folder = given.work / "cohort", given.work / "-".join(["model", *given.keys])
    if not cohort.exists():
        synthetic.write_cohort(cohort, synthetic.SIZES)
    if not folder.exists():
        keys = {"preset": "small", "variant": "all", "cache": given.work / "cache", "validations": 1}
        keys |= dict(key.split("=", 1) for key in given.keys)
        first = medengine.train("pdac", cases=cohort, out=f"{folder}-first", threads=1, **keys)
        medengine.train(
            "pdac", cases=cohort, out=folder, model=first.folder, threads=1, **keys | SECOND_ROUND
        )
    print_table(learning.columns(list(fields(learning.Model(folder, "pdac")))))
    scores = medengine.evaluate("pdac", cases=cohort, model=folder, out=f"{folder}-scores", threads=1)
    print_table(scores.tables["dice"])
    print_table(scores.tables["detection"])


if __name__ == "__main__":
    main()
