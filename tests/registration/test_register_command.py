import json

import numpy as np
import pytest
import SimpleITK as sitk

import medengine
from medengine import Image, InputError, Labels, UsageError, io
from medengine.cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory, fixed, moving, truth):
    """The inputs, and in `out` their result."""
    folder = tmp_path_factory.mktemp("register")
    mask = Labels(np.digitize(moving.array, (100, 300)).astype(np.uint16) * 300, moving.grid, {})
    for name, image in (("fixed", fixed[::-1, :, :]), ("moving", moving), ("mask", mask)):
        io.write_image(image, folder / f"{name}.nii.gz")
    points = fixed.grid.to_world([[10, 12, 14], [25, 20, 30]])
    for name, placed in (("fixed", points), ("moving", truth.to_moving(points))):
        columns = dict(zip(("X_LPS_mm", "Y_LPS_mm", "Z_LPS_mm"), placed.T, strict=True))
        io.write_table(folder / f"{name}.csv", {"name": ["=a", "b"], **columns})
    images = [f"{name}={folder / name}.nii.gz" for name in ("fixed", "moving", "mask")]
    lists = [f"{name}_landmarks={folder / name}.csv" for name in ("fixed", "moving")]
    assert main(["register", *images, *lists, "inverse=true", "threads=1", f"out={folder / 'out'}"]) == 0
    return folder


def array(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def itk_transform(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))


def test_simpleitk_reproduces_the_warped_image_and_mask(folder):
    path = folder / "out" / "displacement.nii.gz"
    like, transform = sitk.ReadImage(path), itk_transform(path)
    for source, name, mode in (
        ("moving", "warped", sitk.sitkLinear),
        ("mask", "mask", sitk.sitkNearestNeighbor),
    ):
        theirs = sitk.Resample(sitk.ReadImage(folder / f"{source}.nii.gz"), like, transform, mode)
        apart = sitk.GetArrayFromImage(theirs).astype(float) - array(folder / "out" / f"{name}.nii.gz")
        assert np.mean(np.abs(apart) < 0.05) > 0.9999


def test_the_saved_fields_cancel(folder, fixed):
    there, back = (itk_transform(folder / "out" / f"{name}displacement.nii.gz") for name in ("", "inverse_"))
    point = fixed.grid.to_world([15, 15, 15])
    assert back.TransformPoint(there.TransformPoint(point)) == pytest.approx(point, abs=0.1)


def test_landmarks_go_both_ways_with_their_names(folder):
    result = json.loads((folder / "out" / "result.json").read_text())
    assert result["status"] == "ok"
    assert (
        result["measurements"]["landmark_error_after_mm"]
        < 0.5
        < result["measurements"]["landmark_error_before_mm"]
    )
    for source, target in (("fixed", "moving"), ("moving", "fixed")):
        found = io.read_table(folder / "out" / f"{source}_landmarks_in_{target}.csv")
        wanted = io.read_table(folder / f"{target}.csv")
        assert found["name"] == ["=a", "b"]
        assert np.array(found["z_lps_mm"], float) == pytest.approx(
            np.array(wanted["Z_LPS_mm"], float), abs=0.5
        )


def test_the_report_has_three_views_of_each_kind_and_no_paths(folder):
    page = (folder / "out" / "report.html").read_text()
    assert page.count("<img") == 9
    assert all(f"<h2>{title}</h2>" in page for title in ("Before", "After", "Jacobian"))
    assert str(folder) not in page + (folder / "out" / "result.json").read_text()


def test_a_saved_field_gives_the_same_image(folder):
    result = medengine.register(field=folder / "out" / "displacement.nii.gz", moving=folder / "moving.nii.gz")
    assert np.abs(result.images["warped"].array - array(folder / "out" / "warped.nii.gz")).max() < 0.05


def test_a_point_outside_the_scan_gets_no_position(folder, fixed):
    points = [fixed.grid.to_world([9, 9, 9]), (900, 0, 0)]
    result = medengine.register(field=folder / "out" / "displacement.nii.gz", fixed_landmarks=points)
    assert np.isnan(result.tables["fixed_landmarks_in_moving"]["x_lps_mm"]).tolist() == [False, True]
    assert result.status == "review"


@pytest.mark.parametrize(("gain", "code"), [(1, "worse_match"), (12, "folding")])
def test_a_harmful_field_gives_review(tmp_path, moving, truth, gain, code):
    io.write_displacement(truth.displacement_mm * gain, truth.grid, tmp_path / "field.nii")
    result = medengine.register(field=tmp_path / "field.nii", fixed=moving, moving=moving)
    assert result.status == "review"
    assert code in [flag.code for flag in result.flags]


def test_unrelated_scans_fail_and_write_no_field(folder, tmp_path, moving):
    io.write_image(
        Image(np.random.default_rng(1).random(moving.grid.shape), moving.grid), tmp_path / "noise.nii"
    )
    words = [
        f"fixed={folder / 'fixed.nii.gz'}",
        f"moving={tmp_path / 'noise.nii'}",
        f"out={tmp_path / 'out'}",
    ]
    assert main(["register", "threads=1", *words]) == 1
    assert (
        json.loads((tmp_path / "out" / "result.json").read_text())["flags"][0]["code"] == "nothing_in_common"
    )
    assert not list((tmp_path / "out").glob("*.nii.gz"))


def test_two_masks_are_enough_for_shape(tmp_path, moving):
    box = np.zeros(moving.grid.shape, np.uint8)
    box[10:25, 15:30, 15:40] = 255
    masks = {"fixed": Image(box, moving.grid), "moving": Image(np.roll(box, 4, axis=2), moving.grid)}
    result = medengine.register(**masks, registration="shape", threads=1, out=tmp_path / "out")
    assert result.measurements["translation_mm"] == pytest.approx([7, 0, 0], abs=0.1)
    assert result.status == "ok"


def test_wrong_calls_name_their_cause(folder, tmp_path, moving):
    field = folder / "out" / "displacement.nii.gz"
    (tmp_path / "points.csv").write_text("x;y;z\n1,5;2;3\n")
    with pytest.raises(UsageError, match="fixed= and moving="):
        medengine.register(moving=moving)
    with pytest.raises(InputError, match="does not cover"):
        medengine.register(field=field, fixed=moving, moving=moving)
    with pytest.raises(InputError, match="not a mask"):
        medengine.register(field=field, mask=moving)
    with pytest.raises(InputError, match=r"points\.csv"):
        medengine.register(field=field, fixed_landmarks=tmp_path / "points.csv")
