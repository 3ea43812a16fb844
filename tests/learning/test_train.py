import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from learning import toy
from medengine import CaseFailed, InputError, OutputError, UsageError, io


@pytest.fixture
def cases(tmp_path):
    toy.PREPARED.clear()
    return toy.write_cases(tmp_path / "data")


def weights(model):
    return (model.folder / "weights.safetensors").read_bytes()


def test_it_learns_and_writes_a_model_folder_without_paths_or_case_ids(cases, tmp_path):
    model = toy.train(cases=cases, out=tmp_path / "model", validation=0.25)
    assert model.card.scores["validation"]["finder"]["dice"] > 0.9
    assert (model.card.training["cases"], model.card.training["validation_cases"]) == (3, 1)
    losses = [float(cell) for cell in io.read_table(model.folder / "curves.csv")["loss"]]
    assert losses[-1] < losses[0] / 3
    card = (model.folder / "card.json").read_text()
    assert str(tmp_path) not in card and "case0" not in card
    assert "cases=CASES" in model.card.command and "validation=0.25" in model.card.command
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "model"]


def test_the_seed_decides_the_weights(cases, tmp_path):
    runs = [weights(toy.train(cases=cases, out=tmp_path / "m", preset="small", seed=s)) for s in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(cases, tmp_path, capsys):
    values = {"cases": cases, "steps": 8, "second": True, "checkpoint_seconds": 0}
    words = [f"{key}={value}" for key, value in {**values, "out": tmp_path / "resumed"}.items()]
    killed = subprocess.run([sys.executable, toy.__file__, *words], env=os.environ | {"TOY_KILL": "second 5"})
    assert killed.returncode == -signal.SIGKILL and not (tmp_path / "resumed").exists()
    resumed = toy.train(out=tmp_path / "resumed", **values)
    assert "second: resuming after step 4" in capsys.readouterr().err and not toy.PREPARED
    assert weights(resumed) == weights(toy.train(out=tmp_path / "unbroken", **values))


def test_two_processes_under_torchrun_share_their_gradients(cases, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    words = [f"cases={cases}", f"out={tmp_path / 'two'}", "validation=0.25"]
    subprocess.run([*launch, "--local-addr=127.0.0.1", toy.__file__, *words], check=True, timeout=300)
    card = json.loads((tmp_path / "two" / "card.json").read_text())
    assert card["training"]["processes"] == 2
    assert card["scores"]["validation"]["finder"]["dice"] > 0.9
    # The first process draws the samples that a lone one does, so only the second's can change the weights.
    alone = toy.train(cases=cases, out=tmp_path / "one", validation=0.25)
    assert weights(alone) != (tmp_path / "two" / "weights.safetensors").read_bytes()


def test_the_time_budget_ends_every_task(cases, tmp_path):
    model = toy.train(cases=cases, out=tmp_path / "model", steps=10**9, second=True, minutes=0.002)
    assert all(0 < effort["steps"] < 10**5 for effort in model.card.training["networks"].values())
    assert list(model.card.architecture) == ["finder", "second"]


def test_fine_tuning_takes_the_architecture_and_weights_of_the_model(cases, tmp_path):
    first = toy.train(cases=cases, out=tmp_path / "first", width=6, steps=10)
    tuned = toy.train(cases=cases, out=tmp_path / "tuned", model=first.folder, steps=1, seed=5)
    before, after = (load_file(one.folder / "weights.safetensors") for one in (first, tuned))
    assert 0 < (before["finder/head.weight"] - after["finder/head.weight"]).abs().max() < 0.01
    assert tuned.card.training["fine_tuned_from"]["model_sha256"] == first.sha256
    with pytest.raises(OutputError, match="this run's input"):
        toy.train(cases=cases, out=first.folder, model=first.folder)


def test_blending_moves_the_weights_back_towards_the_start(cases, tmp_path):
    first = toy.train(cases=cases, out=tmp_path / "first", steps=1)
    values = {"cases": cases, "model": first.folder, "steps": 10}
    tuned, blended = (
        toy.train(out=tmp_path / "tuned", **values),
        toy.train(out=tmp_path / "b", blend=0.25, **values),
    )
    a, b, mixed = (
        load_file(one.folder / "weights.safetensors")["finder/head.bias"] for one in (first, tuned, blended)
    )
    assert (a - b).abs().min() > 0.01
    torch.testing.assert_close(mixed, 0.25 * a + 0.75 * b)
    with pytest.raises(UsageError, match="was not fine-tuned from it"):
        toy.train(out=tmp_path / "other", blend=0.5, blend_model=tuned.folder, **values)


def test_a_cache_is_reused_until_a_file_changes(cases, tmp_path):
    values = {"cases": cases, "out": tmp_path / "model", "cache": tmp_path / "cache", "preset": "small"}
    toy.train(**values)
    toy.write_case(cases.with_name("spare.nii"), cases.with_name("2_box.nii"), seed=77)
    toy.train(**values)
    assert toy.PREPARED == ["case0", "case1", "case2", "case3", "case2"]


def test_all_bad_cases_are_named_before_the_first_step(cases, tmp_path):
    cases.with_name("1.nii").write_bytes(b"no scan")
    cases.with_name("3_box.nii").write_bytes(b"")
    with pytest.raises(InputError, match=r"case case1: .*1\.nii.*case case3: .*3_box\.nii"):
        toy.train(cases=cases, out=tmp_path / "model")
    cases.with_name("0.nii").unlink()
    with pytest.raises(InputError, match=r"case case0: .*no such file"):
        toy.train(cases=cases, out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_test_cases_are_never_trained_on(tmp_path):
    toy.PREPARED.clear()
    cases = toy.write_cases(tmp_path / "data", split=["train", "Test", "val", ""])
    model = toy.train(cases=cases, out=tmp_path / "model", preset="small")
    assert toy.PREPARED == ["case0", "case2", "case3"]
    assert (model.card.training["cases"], model.card.training["validation_cases"]) == (2, 1)


@pytest.mark.parametrize(
    "columns", [{"patient": ["a", "a", "b", "c"]}, {"input": ["0.nii", "0.nii", "2.nii", "3.nii"]}]
)
def test_a_patient_in_two_splits_is_refused(tmp_path, columns):
    cases = toy.write_cases(tmp_path / "data", split=["train", "test", "train", "train"], **columns)
    with pytest.raises(InputError, match=r"case0 \(train\) and case1 \(test\)"):
        toy.train(cases=cases, out=tmp_path / "model")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"minute": 3}, "did you mean 'minutes'"),
        ({"preset": "smal"}, "did you mean 'small'"),
        ({"fold": 2, "folds": 2}, "fold=2 needs folds="),
        ({"folds": 5}, "needs as many patients"),
        ({"minutes": 0}, "minutes=0"),
        ({"balance": "site"}, "no such column"),
    ],
)
def test_wrong_calls(cases, tmp_path, values, message):
    with pytest.raises(UsageError, match=message):
        toy.train(cases=cases, out=tmp_path / "model", **values)


def test_a_run_that_diverges_writes_no_model(cases, tmp_path, monkeypatch):
    nan = torch.full((1, 1, 4, 4, 4), np.nan), torch.zeros((1, 4, 4, 4), dtype=torch.long)
    monkeypatch.setattr(toy.Find, "batch", lambda self, random: nan)
    with pytest.raises(CaseFailed, match="diverged"):
        toy.train(cases=cases, out=tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("suffix", "description"),
    [
        ("", {"modality": {"0": "CT"}, "labels": {"0": "background", "1": "lid", "3": "Crate"}}),
        ("_0000", {"channel_names": {"0": "CT"}, "labels": {"background": 0, "lid": 1, "box": 3}}),
    ],
)
def test_decathlon_and_nnunet_folders_equal_a_case_list(cases, tmp_path, suffix, description):
    images, labels = tmp_path / "set" / "imagesTr", tmp_path / "set" / "labelsTr"
    images.mkdir(parents=True)
    labels.mkdir()
    for index in range(4):
        toy.write_case(images / f"case{index}{suffix}.nii.gz", labels / f"case{index}.nii.gz", index, value=3)
    (labels / "._case0.nii.gz").write_bytes(b"resource fork")
    (tmp_path / "set" / "dataset.json").write_text(json.dumps(description))
    models = [
        toy.train(cases=source, out=tmp_path / source.stem[0], steps=3) for source in (cases, images.parent)
    ]
    assert weights(models[0]) == weights(models[1])
