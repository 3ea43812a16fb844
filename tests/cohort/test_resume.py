import os
import shutil

import SimpleITK

from cohort.samples import scan, summary, write_list, write_scan
from cohort.sizer import logged
from medengine import io


def test_only_what_is_missing_or_stale_runs_again(tmp_path, run, out):
    cases, scans = write_list(tmp_path, [1, 2, 3, 4, 5, 0]), tmp_path / "scans"
    assert run(cases).computed == 6
    assert len(logged("load")) == 1
    first = (out / "summary.csv").read_bytes()
    assert run(cases).computed == 0
    assert (out / "summary.csv").read_bytes() == first

    write_scan(scans / "c0.nii.gz", 11)
    shutil.rmtree(out / "c1")
    (out / "c2" / "mask.nii.gz").unlink()
    (scans / "c3.nii.gz").touch()
    write_list(tmp_path, [1, 2, 3, 4, 5, 0, 7], date={4: "2020-02-02"})
    assert run(cases).computed == 5
    assert sorted(int(size) for size, _ in logged("compute")[6:]) == [2, 3, 5, 7, 11]
    assert summary(out)["size"] == ["11", "2", "3", "4", "5", "", "7"]


def test_a_changed_model_setting_or_version_makes_all_stale(tmp_path, run, out, installed_sizer):
    cases, model = write_list(tmp_path, [2]), tmp_path / "model"
    for factor in ("3", "5"):
        model.write_text(factor)
        run(cases, model=model)
    assert summary(out)["size"] == ["10"]
    assert run(cases, model=model, threads=2, timeout_s=500).computed == 0
    assert run(cases, model=model, height_cm=150).computed == 1
    (installed_sizer / "METADATA").write_text("Name: sizer\nVersion: 2\n")
    assert run(cases, model=model, height_cm=150).computed == 1


def test_voxels_replaced_with_their_size_and_date_kept_are_noticed(tmp_path, run, out):
    (folder := tmp_path / "scans").mkdir()
    SimpleITK.WriteImage(io.to_sitk(scan(2)), folder / "a.mhd")
    run(folder)
    before = (raw := folder / "a.raw").stat()
    raw.write_bytes(scan(9).array.tobytes())
    os.utime(raw, ns=(before.st_atime_ns, before.st_mtime_ns))
    run(folder)
    assert summary(out)["size"] == ["9"]


def test_reports_are_written_as_asked(tmp_path, run, out):
    cases = write_list(tmp_path, [1, 30, 2], trick={2: "flag"})
    for report, computed, having in [
        ("none", 3, ""),
        ("flagged", 2, "12"),
        ("all", 1, "012"),
        ("none", 0, "012"),
    ]:
        assert run(cases, report=report).computed == computed
        assert "".join(sorted(page.parent.name[1] for page in out.glob("*/report.html"))) == having


def test_growth_follows_the_dates_and_a_changed_prior(tmp_path, run, out):
    dates = ["2022-01-01", "2020-01-01", "2021-01-01", "2021-06-01", "2022-01-01", "2023-01-01", None]
    cases = write_list(tmp_path, [9, 1, 4, 0, 8, 5, 6], patient=[*"AAAAAB", "A"], date=dates)
    assert "1 repeat scan(s) have no date" in run(cases, workers=2).notes[-1]
    table = summary(out)
    assert table["prior"] == ["c2", "", "c1", "", "c2", "", ""]
    assert table["growth.change"] == ["5", "", "3", "", "4", "", ""]
    assert table["growth.days"] == ["365", "", "366", "", "365", "", ""]
    assert run(cases).computed == 0

    write_scan(tmp_path / "scans" / "c2.nii.gz", 2)
    assert run(cases).computed == 4
    assert summary(out)["growth.change"] == ["7", "", "1", "", "6", "", ""]


def test_an_edited_mask_is_never_lost(tmp_path, run, out):
    cases = write_list(tmp_path, [1, 2])
    run(cases)
    edited = write_scan(out / "c0" / "mask.nii.gz", 15).read_bytes()
    assert run(cases).computed == 0
    assert (summary(out)["status"], summary(out)["flags"]) == (["review", "ok"], ["edited", ""])

    write_scan(tmp_path / "scans" / "c0.nii.gz", 3)
    run(cases)
    table = summary(out)
    assert (table["size"], table["folder"], table["flags"]) == (
        ["3", "2"],
        ["c0/rerun", "c1"],
        ["edited", ""],
    )

    run(write_list(tmp_path, [1, 2], input=["out/c0/mask.nii.gz", "scans/c1.nii.gz"]))
    assert (summary(out)["size"], summary(out)["status"]) == (["15", "2"], ["ok", "ok"])
    assert run(cases).computed == 0
    assert (out / "c0" / "mask.nii.gz").read_bytes() == edited


def test_a_missing_drive_costs_no_result(tmp_path, run, out):
    cases = write_list(tmp_path, [1])
    run(cases)
    (tmp_path / "scans").rename(tmp_path / "away")
    assert run(cases).counts == {"failed": 1}
    (tmp_path / "away").rename(tmp_path / "scans")
    cohort = run(cases)
    assert (cohort.computed, cohort.counts) == (0, {"ok": 1})


def test_decisions_survive_and_tell_when_the_numbers_changed(tmp_path, run, out):
    cases = write_list(tmp_path, [1, 2, 3])
    seen = run(cases).entries[0].version()
    text = f"Case;Decision;result;note\r\nc0;Accept;{seen};Jane\r\nc1;reject;;\r\ngone;accept;;\r\n".encode()
    (out / "reviews.csv").write_bytes(text)
    run(cases)
    assert summary(out)["decision_outdated"] == ["False", "", ""]
    run(cases, height_cm=160)
    assert summary(out)["decision"] == ["accept", "reject", ""]
    assert summary(out)["decision_outdated"] == ["True", "", ""]
    assert (out / "reviews.csv").read_bytes() == text
