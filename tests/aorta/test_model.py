"""The bundled model, on generated scans that it was not trained on and on the real test split."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import medengine
from medengine import Engine, Grid, Image, InputError, Runtime, learning
from medengine_aorta.phantoms import make_phantom
from medengine_aorta.segmenter import BUNDLED, Network, as_segmentation, classify
from medengine_aorta.synthetic import generate_chest
from medengine_aorta.training.generated import generate_head


@pytest.fixture(scope="module")
def network():
    return Network(Network.Settings(), Runtime(device="cpu"))


def test_it_is_small_and_its_card_says_how_it_was_made():
    assert sum(file.stat().st_size for file in BUNDLED.iterdir()) < 10_000_000
    card = learning.Model(BUNDLED, "aorta").card
    assert "LIDC-IDRI" in card.training["data"] and "odel-labelled" in card.training["data"]
    assert card.command.startswith("medengine train plugin=aorta") and card.scores["test"]["dice"] > 0


@pytest.mark.parametrize(("kind", "peak_mm"), [("ascending-aneurysm", 62), ("descending-aneurysm", 80)])
def test_a_large_aneurysm_keeps_its_size(kind, peak_mm):
    chest = generate_chest(5, make_phantom(kind, 5, root=True, branches=True, peak_mm=peak_mm), spacing_mm=2)
    result = Engine().run("aorta", input=chest.ct)
    assert result.measurements["max_diameter_mm"] == pytest.approx(peak_mm, abs=2)


def test_a_head_and_noise_hold_no_aorta(network):
    noise = np.random.default_rng(0).normal(40, 60, (48, 48, 48)).astype(np.float32)
    for hu in (generate_head(seed=7).array, noise):
        aorta = classify(network.network, network.preprocessing, torch.from_numpy(hu))[1] > 0.5
        assert aorta.sum() * 8 / 1000 < 1


def test_each_voxel_gets_its_likeliest_class():
    grid = Grid.upright((1, 1, 4), 1)
    shares = {"aorta": [0.1, 0.4, 0.3, 0.9], "left_carotid": [0.1, 0.3, 0.4, 0.0]}
    labels = as_segmentation({name: Image(np.float32([[row]]), grid) for name, row in shares.items()}).labels
    assert labels.array.ravel().tolist() == [0, 1, 3, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": {"aorta": 7}}, "labels must name"),
        ({"preprocessing": {"spacing_mm": [0, 2, 2]}}, "spacing_mm"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(tmp_path, change, message):
    folder = shutil.copytree(BUNDLED, tmp_path / "model")
    (folder / "card.json").write_text(json.dumps(json.loads((folder / "card.json").read_text()) | change))
    with pytest.raises(InputError, match=message):
        Network(Network.Settings(model=folder), Runtime())


def test_choosing_the_network_does_not_import_torch():
    code = (
        "import sys, medengine as m; m.Engine().prepare('aorta').fingerprint(); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_card_gives_its_true_score_on_the_test_split(data):
    scores = medengine.evaluate("aorta", cases=data / "aorta" / "cases.csv").tables["cases"]
    assert not any(scores["trained_on"]) and min(scores["aorta_dice"]) > 0.96
    stated = learning.Model(BUNDLED, "aorta").card.scores["test"]["dice"]
    assert np.mean(scores["aorta_dice"]) == pytest.approx(stated, abs=0.003)


def test_growth_against_another_models_result_needs_review():
    engine, ct = medengine.Engine(), generate_chest(3).ct
    prior = engine.run("aorta", input=ct)
    assert engine.run("aorta", input=ct, prior=prior).flags == prior.flags == []
    prior.provenance["methods"]["segmentation"]["model_sha256"] = "0" * 64
    assert [flag.code for flag in engine.run("aorta", input=ct, prior=prior).flags] == ["prior_model"]
