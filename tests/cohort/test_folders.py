import pytest

from cohort.samples import summary, write_scan, write_study
from medengine import InputError, UsageError, io


def test_a_folder_of_images_with_the_results_inside(tmp_path, run):
    scans = tmp_path / "scans"
    for size, name in enumerate(["007.nii.gz", "b/input.nii", "b/labels.nii.gz", "._007.nii.gz"], start=1):
        write_scan(scans / name, size)
    for computed in (2, 0):
        cohort = run(scans, out=scans / "results")
        assert {entry.case: entry.measurements["size"] for entry in cohort.entries} == {"007": 1, "b": 2}
        assert (cohort.computed, cohort.notes) == (
            computed,
            ["1 image file(s) were left out: their names fit no input"],
        )


def test_files_are_matched_to_several_inputs_by_name(tmp_path, run, out):
    names = ["a_venous", "a_arterial", "b/Venous", "b/arterial", "c-venous"]
    for size, name in zip([6, 2, 3, 4, 5], names, strict=True):
        write_scan(tmp_path / "scans" / f"{name}.nii.gz", size)
    run(tmp_path / "scans", "pair")
    rows = dict(zip(*map(summary(out).get, ("case", "reason")), strict=True))
    assert rows == {"a": "", "c": "plugin=pair needs arterial= (another)", "b": ""}
    assert (summary(out)["venous"], summary(out)["arterial"]) == (["6", "", "3"], ["2", "", "4"])
    assert (summary(out)["lesions.count"], summary(out)["lesions.0.point_mm.2"]) == (
        ["1", "", "0"],
        ["3", "", ""],
    )


def test_each_input_takes_its_series_of_a_study(tmp_path, run, out):
    for number, (size, phase) in enumerate([(2, "arterial"), (7, "portal venous")], start=1):
        write_study(tmp_path / "tree" / phase, size, "MRN-1", 1, "20200101", number, SeriesDescription=phase)
    run(tmp_path / "tree", "pair")
    assert (summary(out)["venous"], summary(out)["arterial"]) == (["7"], ["2"])


def test_one_series_does_not_fill_two_inputs(tmp_path, run, out):
    write_study(tmp_path / "tree", 3, "MRN-1", 1, "20200101")
    run(tmp_path / "tree", "pair")
    assert summary(out)["reason"][0].endswith(": venous and arterial would be the same series")


def test_a_dicom_tree_gets_stable_pseudonyms_and_leaks_nothing(tmp_path, run, out):
    tree, key = tmp_path / "Hospital", tmp_path / "pseudonym-key.csv"
    write_study(tree / "Jane Doe" / "later", 5, "MRN-4711", 1, "20210304")
    cut = write_study(tree / "O'Brien", 6, "MRN-0815", 2, "20190506") / "IM3"
    cut.write_bytes(cut.read_bytes()[:-200])
    write_scan(tree / "Jane Doe" / "copy.nii.gz", 4)
    first = {entry.case: entry for entry in run(tree, trick="flag").entries}
    assert run(tree, trick="flag").computed == 0

    write_study(tree / "Aaron", 2, "MRN-4711", 3, "20200304")
    entries = {entry.case: entry for entry in run(tree, trick="flag").entries}
    names = dict(zip(*map(io.read_table(key).get, ("date", "case")), strict=True))
    assert entries.keys() - first.keys() == {names["2020-03-04"]}
    later, broken = entries[names["2021-03-04"]], entries[names["2019-05-06"]]
    assert (later.prior, later.measurements["growth.days"]) == (names["2020-03-04"], 365)
    assert broken.flags[0].message.startswith(f"{broken.case} (input): is truncated")
    assert key.stat().st_mode & 0o077 == 0

    written = b"".join(
        file.read_bytes() + bytes(file.relative_to(out)) for file in out.rglob("*") if file.is_file()
    )
    for secret in ("Jane", "Brien", "Hospital", "MRN-", "2.25.90909", "20210304", "2021-03", str(tmp_path)):
        assert secret.encode() not in written

    key.rename(tmp_path / "moved.csv")
    with pytest.raises(InputError, match="is not the key"):
        run(tree)
    with pytest.raises(UsageError, match="outside out="):
        run(tree, key=out / "key.csv")
    assert run(tree, trick="flag", key=tmp_path / "moved.csv").computed == 0


def test_a_placeholder_id_is_not_one_patient(tmp_path, run, out):
    for study in (1, 2):
        write_study(tmp_path / "tree" / str(study), study, "Anonymous", study, f"202{study}0101")
    run(tmp_path / "tree")
    assert (summary(out)["prior"], len(set(summary(out)["patient"]))) == (["", ""], 2)


def test_a_folder_without_scans_is_refused(tmp_path, run):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no DICOM study"):
        run(tmp_path / "empty")
