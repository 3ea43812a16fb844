import json
import subprocess
import sys

import pytest

from medengine import io
from medengine.cli import main
from medengine_aorta.phantoms import make_phantom


@pytest.fixture(scope="module")
def mask(tmp_path_factory):
    path = tmp_path_factory.mktemp("Jane Doe") / "aorta.nii.gz"
    io.write_image(make_phantom("ascending-aneurysm", peak_mm=50).mask(2), path)
    return path


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("run", "plugin= is required"),
        ("run plugin=aotra", "did you mean 'aorta'"),
        ("run plugin=aorta inptu=x", "did you mean 'input'"),
        ("run plugin=aorta ratio=2", "did you mean 'thresholds.ratio'"),
        ("run plugin=aorta segmentation=netwrk", "did you mean 'network'"),
        ("run plugin=aorta threads=0", "threads=0: input should be greater"),
        ("run plugin=aorta thresholds.ratio=nan", "thresholds.ratio=nan"),
        ("run plugin=aorta thresholds.ascending_dilated_mm=50", "is above ascending_aneurysm_mm"),
        ("run plugin=aorta date=01/02/2024", "YYYY-MM-DD"),
        ("run plugin=aorta height_cm=1.8", "height_cm=1.8"),
        ("run plugin=aorta device=gpu", "use auto, cpu"),
        ("run plugin=aorta device=cuda:99", "CUDA"),
        ("run plugin=aorta input=absent.nii.gz", "absent.nii.gz"),
        ("run plugin=aorta input=", "input= has no value"),
        ("run plugin=aorta prior=earlier", "needs input="),
        ("run plugin=aorta scan.nii", "key=value"),
        ("run plugin=aorta plugin=aorta", "twice"),
    ],
)
def test_a_wrong_call_gets_one_line_and_writes_nothing(call, message, capsys, tmp_path):
    assert main(call.split()) == 2
    out, error = capsys.readouterr()
    assert message in error
    assert (out, error.count("\n"), list(tmp_path.iterdir())) == ("", 1, [])


def test_a_run_prints_a_table_and_writes_no_path(mask, capsys, tmp_path):
    assert main(["run", "plugin=aorta", f"mask={mask}"]) == 0
    assert "Aneurysm: " in capsys.readouterr().out
    (folder,) = (tmp_path / "results").iterdir()
    assert {"result.json", "profile.csv", "mask.nii.gz", "report.html"} <= {
        path.name for path in folder.iterdir()
    }
    assert ",".join(io.read_table(folder / "profile.csv")) == (
        "s_mm,x_mm,y_mm,z_mm,area_mm2,max_diameter_mm,perpendicular_diameter_mm,equivalent_diameter_mm,segment"
    )
    assert (io.read_image(folder / "mask.nii.gz").array == io.read_image(mask).array).all()
    assert not any(b"Jane" in path.read_bytes() for path in folder.iterdir())


def test_the_call_overrides_the_config_file(mask, tmp_path):
    config = "plugin: aorta\nreport: none\nthresholds:\n  ratio: 3\n  ascending_aneurysm_mm: 46\n"
    (tmp_path / "settings.yaml").write_text(config)
    assert (
        main(["run", "config=settings.yaml", f"mask={mask}", "thresholds.ascending_aneurysm_mm=52", "out=r"])
        == 0
    )
    result = io.read_result(tmp_path / "r")
    assert [finding["code"] for finding in result["findings"]] == ["dilated"]
    assert not (tmp_path / "r/report.html").exists()


def test_a_failed_case_writes_its_reason_and_exits_with_1(mask, tmp_path, capsys):
    empty = io.read_image(mask)
    empty.array[:] = 0
    io.write_image(empty, tmp_path / "empty.nii.gz")
    assert main(["run", "plugin=aorta", "mask=empty.nii.gz", "out=r"]) == 1
    assert "empty.nii.gz" in capsys.readouterr().err
    result = json.loads((tmp_path / "r/result.json").read_text())
    assert (result["status"], result["measurements"]) == ("failed", {})


def test_help_lists_the_keys_of_the_chosen_methods(capsys):
    assert main(["run", "plugin=aorta", "segmentation=threshold", "--help"]) == 0
    text = capsys.readouterr().out
    assert all(key in text for key in ("input=", "thresholds.ratio=", "segmentation.low_hu=", "threads="))


def test_plugins_lists_methods_and_back_ends(capsys):
    assert main(["plugins"]) == 0
    text = capsys.readouterr().out
    assert all(word in text for word in ("aorta", "sweep", "threshold", "CUDA"))


@pytest.mark.parametrize(
    ("call", "absent"),
    [
        (["--help"], "numpy"),
        (["run", "plugin=aorta", "mask={}"], "torch"),
        (["register", "registration=shape", "fixed={}", "moving={}", "out={}.moved"], "torch"),
    ],
)
def test_heavy_imports_stay_off_light_paths(mask, call, absent):
    words = [word.format(mask) for word in call]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "medengine", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "medengine.errors" in imported
    assert absent not in imported
