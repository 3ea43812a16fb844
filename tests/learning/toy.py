"""A whole plugin that learns to find a bright box. Run as a script, it trains with key=value words."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import torch

import medengine
from medengine import Grid, Image, ImageInput, Labels, MaskInput, io, learning

STRUCTURES = io.Structures({"box": ("crate",)})
PREPARED = []


def build(architecture):
    return learning.UNet(**architecture)


class Finder(medengine.Segmenter):
    name, labels = "finder", ("box",)

    class Settings(medengine.Settings):
        model: Path | None = None

    def provenance(self):
        return learning.Model(self.settings.model, "toy").provenance()

    def segment(self, images):
        scan = images["input"]
        network = learning.Model(self.settings.model, "toy").load("finder", build).eval()
        logits = learning.predict(network, torch.tensor(scan.array).float()[None], window=(8, 8, 8))
        return medengine.Segmentation(Labels(logits.argmax(0).byte().numpy(), scan.grid, {"box": 1}))


class Toy(medengine.Pipeline):
    name = "toy"
    inputs = {"input": ImageInput("a scan")}
    slots = {"segmentation": medengine.Slot(medengine.Segmenter, "finder", ("input",), ("box",))}

    def run(self, case):
        if case.inputs["input"].array.max() < 2:
            raise medengine.CaseFailed("dark", "nothing is bright")
        return medengine.Result(images={"mask": case.segment("segmentation", **case.inputs).labels})


class Find(learning.Task):
    def build(self, architecture):
        return build(architecture)

    def begin(self, network):
        self.helpers["critic"] = torch.nn.Conv3d(2, 1, 1)
        self.drawn = 0

    def optimisers(self, network):
        return {
            "loss": torch.optim.Adam(network.parameters(), 0.03),
            "critic": torch.optim.SGD(self.helpers["critic"].parameters(), 0.01, momentum=0.9),
        }

    def batch(self, random):
        self.drawn += 1
        if os.environ.get("TOY_KILL") == f"{self.name} {self.drawn}":
            os.kill(os.getpid(), signal.SIGKILL)
        case = self.training.cases[random.integers(len(self.training.cases))]
        scan = torch.from_numpy(case["scan"])[None, None]
        return scan + 0.1 * torch.randn_like(scan), torch.from_numpy(case["box"]).long()[None]

    def losses(self, network, batch):
        logits = network(batch[0])
        yield "critic", (self.helpers["critic"](logits.detach()) - 1).square().mean()
        judged = self.helpers["critic"](logits).square().mean()
        yield "loss", torch.nn.functional.cross_entropy(logits, batch[1]) + 0.01 * judged

    def validate(self, network, cases):
        found = [network(torch.from_numpy(case["scan"])[None, None])[0].argmax(0).numpy() for case in cases]
        return {"dice": learning.dice(np.array(found) > 0, np.array([case["box"] for case in cases]) > 0)}


class ToyRecipe(learning.Recipe):
    name = "toy"
    inputs = Toy.inputs
    labels = {"labels": MaskInput("the box", STRUCTURES, like="input", required=True)}
    presets = {"small": {"steps": 2}}

    class Settings(medengine.Settings):
        steps: int = 40
        width: int = 4
        second: bool = False

    def preparation(self):
        return None

    def prepare(self, case, example):
        PREPARED.append(example.case)
        return {"scan": case.inputs["input"].array.astype(np.float32), "box": case.inputs["labels"].array}

    def tasks(self, cases):
        architecture = {"inputs": 1, "classes": 2, "widths": [self.settings.width]}
        names = ["finder", "second"] if self.settings.second else ["finder"]
        return [Find(name, architecture, self.settings.steps, average=0.5) for name in names]

    def card(self, cases):
        return {"labels": {"box": 1}}


class Plugin:
    @medengine.hookimpl
    def medengine_pipeline(self):
        return [Toy]

    @medengine.hookimpl
    def medengine_segmentation(self):
        return [Finder]

    @medengine.hookimpl
    def medengine_recipe(self):
        return [ToyRecipe]


def write_case(scan_path, labels_path, seed, value=1):
    random = np.random.default_rng(seed)
    grid, box = Grid.upright((8, 8, 8), 2.0), np.zeros((8, 8, 8), np.uint8)
    box[tuple(slice(start, start + 5) for start in random.integers(0, 4, 3))] = 1
    io.write_image(Image((3 * box + random.normal(0, 0.2, box.shape)).astype(np.float32), grid), scan_path)
    io.write_image(Labels(box * np.uint8(value), grid, {"box": value}), labels_path)


def write_cases(folder, count=4, **columns):
    folder.mkdir(exist_ok=True)
    for index in range(count):
        write_case(folder / f"{index}.nii", folder / f"{index}_box.nii", index)
    table = {
        "case": [f"case{index}" for index in range(count)],
        "input": [f"{index}.nii" for index in range(count)],
        "labels": [f"{index}_box.nii" for index in range(count)],
    }
    io.write_table(folder / "cases.csv", table | columns)
    return folder / "cases.csv"


def train(**values):
    return medengine.train("toy", plugins=[Plugin()], **{"threads": 1, "precision": "float32"} | values)


def evaluate(**values):
    return medengine.evaluate("toy", plugins=[Plugin()], threads=1, **values)


if __name__ == "__main__":
    train(**dict(word.split("=") for word in sys.argv[1:]))
