import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import medengine
from medengine import Image, InputError, UsageError, io
from medengine.learning.examples import find_examples
from medengine.learning.truth import read_raters
from medengine_pdac.synthetic import MOTION_MM, write_cohort
from medengine_pdac.training.layouts import STRUCTURES
from medengine_pdac.training.recipe import PdacRecipe
from medengine_pdac.training.settings import TrainingSettings
from medengine_registration.deeds import Deeds

TINY = {"preset": "small", "steps": 2, "width": 2, "spacing_mm": 4, "validations": 1, "threads": 1}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("pdac") / "cohort", {"train": 2, "test": 2})


def save(image, path, values=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    io.write_image(image if values is None else Image(np.uint8(values)[image.array], image.grid), path)


def labels_in(folder):
    recipe = PdacRecipe(TrainingSettings())
    examples = find_examples(folder, recipe)
    return examples, read_raters(examples[0], recipe, {}, None)["labels"][0]


def test_a_generated_tumour_is_faint_in_the_venous_phase_and_the_phases_lie_apart(abdomen):
    aligned = abdomen.motion.inverted(abdomen.venous.grid).warp(abdomen.arterial, abdomen.venous.grid)
    gland, tumour = abdomen.labels.array == 1, abdomen.labels.array == 3
    venous, arterial = (
        np.median(one.array[gland]) - np.median(one.array[tumour]) for one in (abdomen.venous, aligned)
    )
    assert venous < 15 < 25 < arterial
    assert MOTION_MM[0] <= np.linalg.norm(abdomen.motion.displacement_mm, axis=-1).max() <= 10


def test_the_defaults_are_the_papers():
    paper = {
        "steps": 40_000,
        "patch_voxels": 96,
        "downsamplings": 4,
        "optimiser": "sgd",
        "learning_rate": 0.005,
    }
    assert TrainingSettings().model_dump().items() >= (paper | {"matching": False}).items()


def test_folds_and_later_runs_share_one_registration_a_case(cohort, tmp_path, monkeypatch):
    calls, register = [], Deeds.register
    monkeypatch.setattr(Deeds, "register", lambda *given: calls.append(1) or register(*given))
    settings = TINY | {"cases": cohort, "cache": tmp_path / "cache"}
    model = medengine.train("pdac", out=tmp_path / "folds", folds=2, **settings)
    assert list(model.card.architecture) == ["early", "late", "slow"]
    assert (model.folder / "fold-1" / "weights.safetensors").is_file()
    tuned = medengine.train("pdac", out=tmp_path / "tuned", model=model.folder, variant="late", **settings)
    assert (list(tuned.card.architecture), tuned.card.preprocessing) == (["late"], model.card.preprocessing)
    assert len(calls) == 2


def test_the_table_has_a_row_for_each_variant(cohort, model):
    tables = medengine.evaluate("pdac", cases=cohort, model=model, threads=1).tables
    assert tables["dice"]["variant"] == ["single", "none", "early", "late", "slow", "ensemble"]
    assert tables["dice"]["tumour"][-1] == tables["cases"]["tumour_dice"][0]
    assert len(set(tables["dice"]["normal_pancreas"])) == 6
    assert tables["detection"].keys() >= {"misses", "sensitivity", "specificity", "auroc"}
    assert (tables["detection"]["diseased"], tables["detection"]["normal"]) == ([1] * 6, [1] * 6)


def test_classes_without_examples_are_untrained_and_never_scored(abdomen, tmp_path, capsys):
    save(abdomen.venous, tmp_path / "cases/a/venous.nii.gz")
    save(abdomen.labels, tmp_path / "cases/a/labels.nii.gz", [0, 1, 1, 1])
    settings = TINY | {"cases": tmp_path / "cases", "out": tmp_path / "model", "steps": 40, "width": 4}
    model = medengine.train("pdac", **settings, patch_voxels=16, learning_rate=0.03)
    assert (list(model.card.architecture), model.card.notes) == (
        ["single"],
        {"untrained": ["duct", "tumour"]},
    )
    assert "tumour: untrained" in capsys.readouterr().err
    result = medengine.run("pdac", venous=abdomen.venous, model=model.folder, threads=1)
    assert [result.measurements[key] for key in ("positive", "case_score", "lesions")] == [None] * 3
    assert list(result.images) == ["mask"]
    tables = medengine.evaluate("pdac", cases=tmp_path / "cases", model=model.folder, threads=1).tables
    assert (tables["dice"]["tumour"], tables["dice"]["duct"]) == (["untrained"], ["untrained"])
    assert "detection" not in tables
    with pytest.raises(InputError, match="case a: it has no arterial phase"):
        medengine.train("pdac", **settings | {"variant": "ensemble", "out": tmp_path / "other"})


def test_the_decathlons_cancer_is_the_tumour_and_never_the_duct(abdomen, tmp_path):
    folder = tmp_path / "Task07_Pancreas"
    save(abdomen.venous, folder / "imagesTr/pancreas_001.nii.gz")
    save(abdomen.labels, folder / "labelsTr/pancreas_001.nii.gz", [0, 1, 1, 2])
    names = {"0": "background", "1": "pancreas", "2": "cancer"}
    (folder / "dataset.json").write_text(json.dumps({"labels": names, "modality": {"0": "CT"}}))
    np.testing.assert_array_equal(labels_in(folder)[1].array, np.uint8([0, 1, 1, 3])[abdomen.labels.array])
    assert medengine.train("pdac", cases=folder, out=tmp_path / "m", **TINY).card.notes == {
        "untrained": ["duct"]
    }
    (folder / "cases.csv").write_text(
        "case,venous,labels\n1,imagesTr/pancreas_001.nii.gz,labelsTr/pancreas_001.nii.gz"
    )
    with pytest.raises(InputError, match="label 2 is the duct"):
        medengine.train("pdac", cases=folder / "cases.csv", out=tmp_path / "n", **TINY | {"spacing_mm": 2})


def test_panorama_is_read_in_its_layout_and_codes(abdomen, tmp_path):
    with_vessels = replace(abdomen.labels, array=abdomen.labels.array.copy())
    with_vessels.array[0, 0, :3] = 4, 5, 6
    save(with_vessels, tmp_path / "panorama_labels/manual_labels/100047_00001.nii.gz", [0, 4, 5, 1, 2, 3, 6])
    for case in ("100047_00001", "100047_00002", "100099_00001"):
        save(abdomen.labels, tmp_path / f"panorama_labels/automatic_labels/{case}.nii.gz", [0, 4, 5, 4])
    save(abdomen.venous, tmp_path / "batch_1/100047_00001_0000.nii.gz")
    shutil.copy(tmp_path / "batch_1/100047_00001_0000.nii.gz", tmp_path / "100047_00002_0000.nii.gz")
    examples, labels = labels_in(tmp_path)
    assert [example.values["patient"] for example in examples] == ["100047"] * 2
    np.testing.assert_array_equal(labels.array, abdomen.labels.array)


def test_a_tumour_drawn_over_the_whole_gland_keeps_its_voxels(abdomen, tmp_path):
    save(abdomen.labels, tmp_path / "pancreas.nii.gz", [0, 1, 1, 1])
    save(abdomen.labels, tmp_path / "tumor.nii.gz", [0, 0, 0, 1])
    np.testing.assert_array_equal(io.read_labels(tmp_path, STRUCTURES).array == 3, abdomen.labels.array == 3)


def test_a_patch_that_the_depth_cannot_halve_is_refused(cohort, tmp_path):
    with pytest.raises(UsageError, match="multiple of 32"):
        medengine.train("pdac", cases=cohort, out=tmp_path / "model", patch_voxels=48)
