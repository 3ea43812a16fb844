import json
from dataclasses import replace

import pytest

from learning import toy
from medengine import InputError, io


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    return toy.train(cases=toy.write_cases(folder / "data", count=2), out=folder / "model").folder


def test_the_test_split_is_scored_per_case_and_overall(model, tmp_path):
    cases = toy.write_cases(tmp_path / "data", split=["train", "train", "test", "test"])
    evaluation = toy.evaluate(cases=cases, model=model, out=tmp_path / "out")
    assert evaluation.tables["cases"]["case"] == ["case2", "case3"]
    overall = evaluation.tables["overall"]
    assert overall["score"] == ["box_dice", "box_hd95_mm"] and overall["cases"] == [2, 2]
    assert 0.95 < overall["ci95_low"][0] <= overall["mean"][0] <= overall["ci95_high"][0] <= 1
    assert not evaluation.warnings and not evaluation.failed
    assert io.read_table(tmp_path / "out" / "cases.csv")["case"] == ["case2", "case3"]
    assert json.loads((tmp_path / "out" / "evaluation.json").read_text())["provenance"]["plugin"] == "toy"
    with pytest.raises(InputError, match="no case is in the validation split"):
        toy.evaluate(cases=cases, model=model, split="validation")


def test_scoring_training_cases_is_pointed_out(model, tmp_path):
    evaluation = toy.evaluate(cases=toy.write_cases(tmp_path / "data", count=3), model=model)
    assert evaluation.tables["cases"]["trained_on"] == [True, True, False]
    assert "trained on 2 of these 3" in evaluation.warnings[0]


def test_a_failed_case_lowers_dice_and_an_unreadable_one_has_no_score(model, tmp_path):
    cases = toy.write_cases(tmp_path / "data", count=3)
    scan = io.read_image(cases.with_name("1.nii"))
    io.write_image(replace(scan, array=scan.array / 10), cases.with_name("1.nii"))
    cases.with_name("2.nii").write_bytes(b"broken")
    evaluation = toy.evaluate(cases=cases, model=model, out=tmp_path / "out")
    table = evaluation.tables["cases"]
    assert evaluation.failed and table["status"] == ["ok", "failed", "failed"]
    assert table["box_dice"][1:] == [0, None] and table["box_hd95_mm"][1:] == [None, None]
    assert "2.nii" not in (tmp_path / "out" / "report.html").read_text()


def test_folds_keep_patients_together_and_score_each_case_unseen(tmp_path):
    cases = toy.write_cases(tmp_path / "data", count=6, patient=list("aabbcc"))
    model = toy.train(cases=cases, out=tmp_path / "model", folds=3, preset="small")
    cards = [json.loads(path.read_text())["training"] for path in model.folder.glob("fold-*/card.json")]
    assert [(card["patients"], card["validation_cases"]) for card in cards] == [(2, 2)] * 3
    assert len({scan for card in cards for scan in card["validation_scans"]}) == 6
    assert toy.evaluate(cases=cases, model=model.folder).tables["cases"]["trained_on"] == [False] * 6


def test_three_raters_give_pairwise_dice_and_the_vote_is_the_truth(model, tmp_path):
    raters = {"labels_1": ["odd.nii"], "labels_2": ["0_box.nii"], "labels_3": ["0_box.nii"]}
    cases = toy.write_cases(tmp_path / "data", count=1, labels=[""], **raters)
    box = io.read_labels(cases.with_name("0_box.nii"), toy.STRUCTURES)
    io.write_image(replace(box, array=1 - box.array), cases.with_name("odd.nii"))
    tables = toy.evaluate(cases=cases, model=model).tables
    assert tables["raters"]["raters"] == ["1 and 2", "1 and 3", "2 and 3"]
    assert tables["raters"]["dice"] == [0, 0, 1]
    assert tables["cases"]["box_dice"][0] > 0.95
