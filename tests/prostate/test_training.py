import shutil

import numpy as np
import pytest
import SimpleITK

import medengine
from medengine import Image, InputError, io
from medengine_prostate.synthetic import generate_study, write_cohort
from medengine_prostate.training.picai import GLANDS, LESIONS, SUFFIXES

TINY = {
    "threads": 1,
    "validation": 0,
    "preprocessing": {"gland_pixel_mm": 4},
    "gland": {"widths": "4,4", "steps": 2},
    "lesions": {"widths": "4,4", "steps": 2, "patches": 60},
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("cohort"), train=1, test=2, first_seed=2010)


def write_picai(folder, study, source, mask):
    case = "10000_1000000"
    (images := folder / "images" / "fold0" / "10000").mkdir(parents=True)
    for name, suffix in SUFFIXES.items():
        SimpleITK.WriteImage(io.to_sitk(study.images[name]), images / f"{case}_{suffix}.mha")
    for place, array in ((GLANDS, study.glands["t2"].array), (f"{LESIONS}/{source}", mask)):
        (labels := folder / "picai_labels" / place).mkdir(parents=True)
        io.write_image(Image(array, study.grades.grid), labels / f"{case}.nii.gz")
    return folder


@pytest.mark.parametrize("source", ["human_expert/resampled", "human_expert/Pooch25"])
def test_picai_trains_the_aggressive_class_and_no_other(source, tmp_path, capsys):
    study = generate_study(2007, lesions=(1, 0), moving=False)
    mask = study.grades.array if "resampled" in source else np.minimum(study.grades.array, 1)
    folder = write_picai(tmp_path / "picai", study, source, mask)
    model = medengine.train("prostate", cases=folder, out=tmp_path / "model", sequences="DWI+adc", **TINY)
    assert model.card.notes["untrained"] == {"adc+dwi": ["non_aggressive"]}
    assert "untrained" in capsys.readouterr().err
    names = ["gland_t2", "gland_adc", "gland_dwi", "lesions_adc+dwi_11", "lesions_adc+dwi_21"]
    assert list(model.card.architecture) == names
    given = {"gland": study.glands["t2"], "align": "headers", "threads": 1}
    result = medengine.run("prostate", **study.images, **given, model=model.folder)
    assert "untrained" in result.missing["measurements.classes.non_aggressive"]
    assert "non_aggressive" not in result.images and not (result.images["mask"].array == 2).any()


def test_the_patch_networks_learn(tmp_path):
    settings = TINY | {"lesions": {"widths": "8,8", "steps": 80, "patches": 300, "patch_pixels": 11}}
    study = generate_study(2008, lesions=(2, 0), moving=False)
    folder = write_picai(tmp_path / "picai", study, "human_expert/resampled", study.grades.array)
    model = medengine.train(
        "prostate", cases=folder, out=tmp_path / "m", preset="small", sequences="adc+dwi", **settings
    )
    unseen = generate_study(2009, lesions=(2, 0), moving=False)
    given = {"gland": unseen.glands["t2"], "align": "headers", "threads": 1}
    found = medengine.run("prostate", **unseen.images, **given, model=model.folder).images["aggressive"]
    inside = unseen.glands["t2"].array > 0
    assert medengine.learning.auroc(found.array[inside], unseen.grades.array[inside]) > 0.9


def test_fine_tuning_keeps_the_networks_and_preprocessing(cases, model, tmp_path):
    start = medengine.learning.Model(model, "prostate").card
    tuned = medengine.train(
        "prostate", cases=cases, out=tmp_path / "m", model=model, sequences="t2", **TINY
    ).card
    assert tuned.preprocessing == start.preprocessing
    assert tuned.architecture == {name: start.architecture[name] for name in tuned.architecture}


def test_a_lesion_mask_without_grades_is_refused(cases, tmp_path):
    folder = shutil.copytree(cases.parent, tmp_path / "cohort")
    gland = io.read_image(folder / "generated-2010" / "gland.nii.gz")
    io.write_image(
        Image(np.uint8(255 * gland.array), gland.grid), folder / "generated-2010" / "lesions.nii.gz"
    )
    with pytest.raises(InputError, match="ISUP grade"):
        medengine.train("prostate", cases=folder, out=tmp_path / "model", **TINY)


def test_evaluate_gives_the_papers_tables(cases, model):
    tables = medengine.evaluate("prostate", cases=cases, model=model, threads=1).tables
    overall = dict(zip(tables["overall"]["score"], tables["overall"]["mean"], strict=True))
    assert all(overall[f"{name}_{kind}"] > 0.88 for name in SUFFIXES for kind in ("mid_dice", "dice"))
    assert tables["classes"]["class"] == ["aggressive", "non_aggressive"]
    assert min(tables["classes"]["pixel_auc"]) > 0.9
    comparison = tables["comparison"]
    keys = zip(comparison["sequences"], comparison["patch"], comparison["align"], strict=True)
    auc = dict(zip(keys, comparison["aggressive_auc"], strict=True))
    assert len(auc) == 13
    assert auc["adc+dwi", "mean", "auto"] == pytest.approx(tables["classes"]["pixel_auc"][0])
    assert auc["adc+dwi", "mean", "auto"] > max(auc["adc+dwi", "mean", "headers"], auc["t2", "mean", "auto"])
    assert tables["detection"]["value"][1] > 0.5
