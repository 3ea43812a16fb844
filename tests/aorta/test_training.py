import numpy as np
import pytest
import torch

import medengine
from medengine import InputError, Runtime, UsageError, io, learning
from medengine.cli import main
from medengine_aorta.chest import find_lungs
from medengine_aorta.segmenter import BUNDLED, Network
from medengine_aorta.synthetic import generate_chest
from medengine_aorta.training.deepvox import Discriminator
from medengine_aorta.training.networks import build


@pytest.fixture(scope="module")
def chest():
    return generate_chest(seed=3, spacing_mm=2.5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, chest):
    folder = tmp_path_factory.mktemp("cases")
    io.write_image(chest.ct, folder / "ct.nii")
    io.write_image(chest.labels, folder / "labels.nii")
    (folder / "cases.csv").write_text("case,input,labels\none,ct.nii,labels.nii\n")
    return folder


@pytest.mark.parametrize("method", ["deepaaa", "deepvox"])
def test_the_papers_networks_train_and_segment_on_the_papers_grid(folder, chest, tmp_path, method):
    values = {"method": method, "preset": "small", "steps": 2, "width": 4, "threads": 1}
    model = medengine.train("aorta", cases=folder, out=tmp_path / "model", **values)
    assert model.card.labels == {"aorta": 1}
    curves = io.read_table(model.folder / "curves.csv")
    assert ({"generator", "discriminator"} <= curves.keys()) == (method == "deepvox")
    network = Network(Network.Settings(model=model.folder), Runtime(threads=1))
    found = network.segment({"ct": chest.ct[60:84, :, :], "lungs": find_lungs(chest.ct)})
    assert found.labels.grid.shape[1:] == (128, 128)
    assert found.labels.grid.spacing_mm == pytest.approx((3, 2, 2))
    with pytest.raises(UsageError, match="holds no unet network"):
        medengine.train("aorta", cases=folder, out=tmp_path / "other", model=model.folder, method="unet")


@pytest.mark.parametrize(
    ("kind", "slices"), [("deepaaa", 3), ("deepaaa", 7), ("deepvox", 16), ("deepvox", 48)]
)
def test_the_number_of_slices_may_vary(kind, slices):
    network = build({"kind": kind, "inputs": 1, "classes": 2, "widths": [2, 2, 2, 2]}).eval()
    assert network(torch.zeros(1, 1, slices, 32, 32)).shape == (1, 2, slices, 32, 32)


def test_the_discriminator_has_the_eight_convolutions_of_vgg_11():
    widths = [layer.out_channels for layer in Discriminator(2, 4) if isinstance(layer, torch.nn.Conv3d)]
    assert widths == [4, 8, 16, 16, 32, 32, 32, 32, 1]


def test_the_command_fine_tunes_the_bundled_model(folder, tmp_path, capsys):
    words = f"cases={folder}", f"out={tmp_path / 'model'}", "model=bundled", "preset=small", "steps=3"
    assert main(["train", "plugin=aorta", *words, "patch_voxels=32", "threads=1"]) == 0
    assert "model: " in capsys.readouterr().out
    tuned, bundled = (learning.Model(path, "aorta") for path in (tmp_path / "model", BUNDLED))
    before, after = (model.load("segmenter", build) for model in (bundled, tuned))
    assert 0 < (before.head.weight - after.head.weight).abs().max() < 0.01
    assert torch.equal(before.down[0][1].running_var, after.down[0][1].running_var)


def test_evaluation_compares_with_labels_and_manual_values(folder, chest, tmp_path):
    peak = float(chest.phantom.trunk.long_mm.max())
    manual = f"{peak + 10:.1f}".replace(".", ",")
    (folder / "manual.csv").write_text(
        f"case;input;labels;Manual max diameter mm\none;ct.nii;labels.nii;{manual}"
    )
    tables = medengine.evaluate("aorta", cases=folder / "manual.csv", out=tmp_path / "out", threads=1).tables
    row = {name: column[0] for name, column in tables["cases"].items()}
    assert row["aorta_dice"] > 0.93 and row["aorta_hd95_mm"] <= 3.6
    assert row["max_diameter_minus_manual_mm"] == pytest.approx(-10, abs=1.5)
    assert abs(row["max_diameter_minus_labels_mm"]) < 1.5 and abs(row["mean_diameter_minus_labels_mm"]) < 1
    assert np.allclose(tables["diameters"]["mae_mm"], np.abs(tables["diameters"]["bias_mm"]))
    assert (
        "Bland-Altman plot of max diameter, against manual" in (tmp_path / "out" / "report.html").read_text()
    )


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("manual_max_diameter_mm", "4.2", "no aortic diameter in millimetres"),
        ("manual_max_diameter_mm", "wide", "no aortic diameter in millimetres"),
        ("manual_maximum_mm", "42", "use one of manual_max_diameter_mm"),
        ("comment", "42", "neither labels nor"),
    ],
)
def test_manual_values_are_checked_before_any_work(folder, column, cell, message):
    (folder / "wrong.csv").write_text(f"case,input,{column}\none,ct.nii,{cell}\n")
    with pytest.raises(InputError, match=message):
        medengine.evaluate("aorta", cases=folder / "wrong.csv")
