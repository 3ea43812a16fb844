import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cohort.samples import summary, write_list
from cohort.sizer import Sizer
from medengine import InputError, OutputError, UsageError
from medengine.cohort.case_list import read_list
from medengine.cohort.privacy import scrub
from medengine.cohort.sizing import Machine, Share


def read(folder, carry=(), **columns):
    sizes = [1] * len(next(iter(columns.values())))
    return read_list(write_list(folder, sizes, **columns), Sizer(), {}, carry)


@pytest.mark.parametrize(
    ("column", "cell", "settings"),
    [
        ("height", "1,75", {"height_cm": 175}),
        ("Height", "175", {"height_cm": 175}),
        ("height", "70 in", {"height_cm": 177.8}),
        ("Height (m)", "1.8", {"height_cm": 180}),
        ("height_cm", "70", {"height_cm": "70"}),
        ("height", "NA", {}),
        ("weight", "80", {"weight_kg": 80}),
        ("weight_lb", "200", {"weight_kg": 90.7185}),
        ("weight_loss", "5", {}),
        ("Study date", "20240131", {"date": datetime.date(2024, 1, 31)}),
        ("date", "2024/01/31 00:00:00", {"date": datetime.date(2024, 1, 31)}),
        ("series", "3", {"series": "3"}),
        ("model", "Somatom", {}),
    ],
)
def test_columns_become_settings(tmp_path, column, cell, settings):
    assert read(tmp_path, **{column: [cell]}).members[0].settings == settings


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"height": ["175", "69"]}, "line 3: the unit of height 69 is unclear"),
        ({"height": ["5.9"]}, "unit of height 5.9 is unclear"),
        ({"height_cm": ["1.75"]}, "line 2: height_cm=1.75"),
        ({"weight": ["110", "176", "190"]}, "may be pounds"),
        ({"date": ["01/02/2024"]}, "YYYY-MM-DD"),
        ({"height": ["175"], "height_cm": ["175"]}, "both give height_cm"),
        ({"patient": ["1.23457E+11"]}, "rounded"),
    ],
)
def test_unclear_cells_are_refused(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, **columns)


def test_a_bare_weight_is_announced(tmp_path):
    assert "kilograms" in read(tmp_path, weight=["80"]).notes[0]
    assert not read(tmp_path, weight_kg=["80"]).notes


def test_identifying_columns_are_withheld(tmp_path):
    kept = {"split": "test", "site": "north", "age": "61", "slice_mm": "0.6250001", "thyroid": "no"}
    names = dict.fromkeys(["patient", "LastName", "MRN", "study_id", "PID", "dob", "notes", "labels"], "x")
    cells = {"a": "2020-01-31", "b": "scans/x.nii.gz", "c": "1.2.840.1.5", "d": "12345678", "e": "Doe^Jane"}
    roster = read(tmp_path, carry=["study_id"], **{key: [one] for key, one in (kept | names | cells).items()})
    assert roster.members[0].carried == kept | {"study_id": "x"}
    assert list(roster.members[0].sources) == ["input"]
    assert "lastname" in roster.notes[0]


@given(st.text("Jo'hé \\(.+", min_size=1), st.sampled_from(["", "/in/a zip/Jane", "/.."]))
def test_no_part_of_a_path_stays_in_a_reason(name, inside):
    file = Path("/data", f"Doe{name}x", "study.zip")
    for path in (file, file.parent):
        assert scrub(f"{path}{inside}: is cut", "p1", {"input": [file]}) == "p1 (input): is cut"


def test_columns_reach_the_plugin_and_the_summary(tmp_path, run, out):
    run(
        write_list(tmp_path, [3, 4], height=["1.6", None], status=["=1+1", "007"], size=["S", "M"]),
        weight_kg=70,
    )
    table = summary(out)
    assert (table["height_cm"], table["weight_kg"]) == (["160.0", ""], ["70.0", "70.0"])
    assert (table["status"], table["list.status"]) == (["ok", "ok"], ["=1+1", "007"])
    assert (table["size"], table["list.size"]) == (["3", "4"], ["S", "M"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"worker": 2}, "did you mean 'workers'"),
        ({"input": "a.nii"}, "input= is for one case"),
        ({"out": None}, "out= is required"),
        ({"out": ""}, "out= has no value"),
        ({"carry": "nope"}, "no such column"),
    ],
)
def test_wrong_calls_are_refused_before_any_work(tmp_path, run, out, values, message):
    with pytest.raises(UsageError, match=message):
        run(write_list(tmp_path, [1]), **values)
    assert not out.exists()


def test_the_cohorts_own_files_are_not_taken_or_given_away(tmp_path, run, out):
    (tmp_path / "bad.csv").write_text("case,input\nSummary.csv,a.nii\n")
    with pytest.raises(InputError, match=r"Summary\.csv"):
        run(tmp_path / "bad.csv")
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(OutputError, match="no cohort wrote"):
        run(write_list(tmp_path, [1]), out=tmp_path)
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_processes_are_sized_to_the_machine():
    assert Machine(8, 64).shares(3, None, None) == [Share(1)] * 8
    assert Machine(8, 7).shares(3, None, None) == [Share(4)] * 2
    assert Machine(8, 1).shares(3, None, None) == [Share(8)]
    assert Machine(8, 64).shares(3, None, 4) == [Share(4)] * 2
    assert Machine(2, 1).shares(3, 3, None) == [Share(1)] * 3
    assert Machine(32, 256, ("0", "1")).shares(3, None, None) == [Share(4, "0"), Share(4, "1")] * 4


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_batch_jobs_limits_count(tmp_path, monkeypatch, line, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1000000\n")
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    (tmp_path / "own").write_text(f"{line}\n" + "0::/\n" * line.startswith("4"))
    monkeypatch.setattr("medengine.cohort.sizing.CGROUPS", tmp_path)
    monkeypatch.setattr("medengine.cohort.sizing.OWN_CGROUPS", tmp_path / "own")
    assert Machine.here("cpu") == Machine(1, 0.001)
