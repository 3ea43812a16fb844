import os
import shutil
import subprocess

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.sr.codedict import codes
from scipy.spatial.transform import Rotation

from io_samples import AORTA, body, folder_of, multiframe, slices
from medengine import Grid, InputError, Labels, UsageError, io, ops
from report_samples import chest, leaking, run

SHAPE = (12, 22, 25)
FORMS = ("plain", "feet first", "oblique", "tilted", "uneven", "enhanced", "second phase", "a file a frame")


def grid_for(form):
    affine = Grid.upright(SHAPE, (2.5, 1.5, 1.25), (-14, -20, 100)).affine.copy()
    if form == "feet first":
        affine[:3, :3] = Rotation.from_euler("y", 180, degrees=True).as_matrix() @ affine[:3, :3]
    if form == "oblique":
        affine[:3, :3] = Rotation.from_euler("xyz", (20, -15, 30), degrees=True).as_matrix() @ affine[:3, :3]
    if form == "tilted":
        affine[:3, 1] = Rotation.from_euler("x", 20, degrees=True).apply(affine[:3, 1])
    return Grid(SHAPE, affine)


def series(form, folder):
    image = body(grid_for(form))
    datasets = slices(image)
    if form == "uneven":
        del datasets[7], datasets[3]
    if form == "enhanced":
        datasets = [multiframe(datasets[::-1])]
    if form == "second phase":
        phases = [slices(body(image.grid, seed), TemporalPositionIndex=seed) for seed in (1, 2)]
        datasets = [multiframe([*phases[0], *phases[1]])]
    if form == "a file a frame":
        datasets = [multiframe([dataset]) for dataset in datasets]
    folder_of(datasets, folder)
    scan = io.read_image(folder, modality="CT", series="1.2" if form == "second phase" else None)
    return scan, {dataset.SOPInstanceUID: dataset for dataset in datasets}


def write_seg(scan, labels, path):
    structures = {"aorta": codes.SCT.ThoracicAorta}
    io.write_dicom(io.dicom_segmentation(labels, scan, structures, description="a test"), path)
    return path


def bright(scan):
    """A label that differs on each slice and can be told from the slice's own pixels."""
    return Labels((scan.array > 55).astype(np.uint8), scan.grid, {"aorta": 1})


def errors_of(path):
    if shutil.which("dciodvfy") is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs dciodvfy, from dicom3tools")
    said = subprocess.run(["dciodvfy", path], capture_output=True, text=True, check=False).stderr
    assert "Segmentation" in said or "Comprehensive3DSR" in said
    return [line for line in said.splitlines() if line.startswith("Error")]


@pytest.mark.parametrize("form", FORMS)
def test_each_frame_lies_on_the_slice_that_it_names(form, tmp_path):
    scan, sources = series(form, tmp_path / "ct")
    seg = pydicom.dcmread(write_seg(scan, bright(scan), tmp_path / "seg.dcm"))
    assert seg.NumberOfFrames == scan.source.choices["slices"]
    for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        named = groups.DerivationImageSequence[0].SourceImageSequence[0]
        source = place = sources[named.ReferencedSOPInstanceUID]
        index = named.get("ReferencedFrameNumber", 1) - 1
        if "NumberOfFrames" in source:
            place = source.PerFrameFunctionalGroupsSequence[index].PlanePositionSequence[0]
        assert named.ReferencedSOPClassUID == source.SOPClassUID
        np.testing.assert_allclose(
            groups.PlanePositionSequence[0].ImagePositionPatient, place.ImagePositionPatient
        )
        np.testing.assert_array_equal(pixels, source.pixel_array.reshape(-1, *SHAPE[1:])[index] - 1024 > 55)
    listed = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert sorted(item.ReferencedSOPInstanceUID for item in listed) == sorted(sources)
    assert (seg.PatientID, seg.StudyDate, seg.FrameOfReferenceUID) == ("PATIENT-7", "20240229", "2.25.5")
    assert errors_of(tmp_path / "seg.dcm") == []


@pytest.mark.parametrize("form", ["plain", "feet first", "oblique", "enhanced"])
def test_simpleitk_puts_the_segment_where_it_was(form, tmp_path):
    scan, _ = series(form, tmp_path / "ct")
    labels = bright(scan)
    labels.array[[0, 5, 6]] = 0
    read = sitk.ReadImage(write_seg(scan, labels, tmp_path / "seg.dcm"))
    placed = sitk.Resample(read, io.to_sitk(scan), sitk.Transform(), sitk.sitkNearestNeighbor)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(placed) > 0, labels.array)


@pytest.mark.parametrize(
    "name", ["enhanced_multiframe", "feet_first", "gantry_tilt", "tilt_uneven_spacing", "two_series"]
)
def test_real_series_take_a_segment(name, data, tmp_path):
    scan = io.read_image(data / "dicom" / name)
    labels = Labels((scan.array > np.median(scan.array)).astype(np.uint8), scan.grid, {"aorta": 1})
    path = write_seg(scan, labels, tmp_path / "seg.dcm")
    own = subprocess.run(
        ["dciodvfy", next((data / "dicom" / name).iterdir())], capture_output=True, text=True
    )
    assert [line for line in errors_of(path) if line not in own.stderr] == []
    if name != "tilt_uneven_spacing":
        read = io.read_labels(path, io.Structures({"aorta": ("aorta",)}, ()), like=scan)
        np.testing.assert_array_equal(ops.resample(read, scan.grid).array, labels.array)


@pytest.fixture(scope="module")
def ct_folder(tmp_path_factory):
    tags = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë", "PatientSex": "F"}
    return folder_of(slices(chest().ct, **tags), tmp_path_factory.mktemp("ct"))


def read_report(path):
    """For each group, its values and lines by name and derivation."""
    content = highdicom.sr.srread(path).content
    groups = [*content.get_image_measurement_groups(), *content.get_volumetric_roi_measurement_groups()]
    return {
        group.tracking_identifier: {
            (one.derivation or one.name).meaning.lower(): one for one in group.get_measurements()
        }
        for group in groups
    }


def test_the_report_holds_the_results_numbers(ct_folder, tmp_path):
    result = run(tmp_path, input=ct_folder, mask=chest().labels, export="dicom", report="none")
    groups, values = read_report(tmp_path / "sr.dcm"), result.measurements
    assert groups["thoracic aorta"]["volume"].value == values["volume_ml"]
    for name, segment in values["segments"].items():
        assert groups[name]["maximum"].value == segment["max_diameter_mm"]
    for name, position in list(values["positions"].items())[:8]:
        for code, key in (("long axis", "max_diameter_mm"), ("short axis", "perpendicular_diameter_mm")):
            measured = groups[name.replace("_", " ")][code]
            ends = np.reshape(measured[0].ContentSequence[-1].GraphicData, (2, 3))
            assert measured.value == position[key]
            assert np.linalg.norm(ends[0] - ends[1]) == pytest.approx(position[key], abs=0.01)
    assert "abdominal" not in groups
    seg, report = (pydicom.dcmread(tmp_path / name) for name in ("seg.dcm", "sr.dcm"))
    assert seg.PatientName == report.PatientName == "Müller^Zoë"
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert seg.SOPInstanceUID in str(report)
    again = io.read_labels(tmp_path / "seg.dcm", AORTA, like=chest().ct)
    np.testing.assert_array_equal(ops.resample(again, chest().ct.grid).array, result.images["mask"].array)
    assert errors_of(tmp_path / "seg.dcm") == errors_of(tmp_path / "sr.dcm") == []


def test_the_report_leaves_out_what_is_withheld(ct_folder, tmp_path):
    result = run(tmp_path, input=ct_folder, mask=leaking(), export="dicom", report="none")
    groups = read_report(tmp_path / "sr.dcm")
    assert result.measurements["segments"]["descending"]["max_diameter_mm"] is None
    assert "ascending" in groups and "descending" not in groups and groups["thoracic aorta"] == {}
    assert "NEEDS REVIEW" in pydicom.dcmread(tmp_path / "sr.dcm").SeriesDescription
    assert b"Needs review: leak" in (tmp_path / "sr.dcm").read_bytes()
    assert errors_of(tmp_path / "sr.dcm") == []


@pytest.mark.parametrize("given", ["input", "mask"])
def test_dicom_export_needs_dicom_input(given, tmp_path):
    # Neither input holds an aorta: a run that started would end as a failed case instead.
    scan = body()
    with pytest.raises(UsageError, match="export=dicom needs the scan as DICOM"):
        run(tmp_path / "out", export="dicom", **{given: scan if given == "input" else bright(scan)})
    assert not (tmp_path / "out").exists()


def test_a_series_with_no_frame_of_reference_is_refused(tmp_path):
    folder = folder_of(slices(body(), FrameOfReferenceUID=""), tmp_path / "ct")
    with pytest.raises(InputError, match="no FrameOfReferenceUID"):
        run(tmp_path / "out", input=folder, export="dicom")
