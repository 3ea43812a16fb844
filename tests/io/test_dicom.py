import datetime
import zipfile

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.fileset import FileSet
from scipy.spatial.transform import Rotation

from io_samples import AXIS_ORDERS, GRID, assert_same, body, folder_of, multiframe, slices, turned
from medengine import Grid, Image, InputError
from medengine.io import read_image, to_sitk

CT = body()


def read(datasets, folder, **settings):
    return read_image(folder_of(datasets, folder), modality="CT", **settings)


def test_source_is_filled_and_keeps_identifiers_out_of_the_record(tmp_path):
    image = read(slices(CT, PatientSize=1.8, PatientWeight=0, SliceThickness=3), tmp_path / "a")
    assert_same(image, CT)
    source = image.source
    assert (source.height_m, source.weight_kg, source.slice_mm, source.modality) == (1.8, None, 3, "CT")
    assert (source.date, source.patient_id) == (datetime.date(2024, 2, 29), "PATIENT-7")
    assert [header.InstanceNumber for header in source.dicom_headers] == list(range(1, 9))
    assert not any(secret in repr(source) for secret in ("PATIENT", "2.25", "2024", str(tmp_path)))
    assert read_image(sorted((tmp_path / "a").iterdir(), reverse=True)).source.sha256 == source.sha256


@given(st.sampled_from(AXIS_ORDERS), st.tuples(*[st.floats(-0.3, 0.3)] * 3), st.floats(-0.5, 0.5))
def test_any_orientation_and_tilt(tmp_path_factory, storage, rotation, tilt):
    stored = turned(CT, *storage)
    affine = stored.grid.affine.copy()
    affine[:3, 0] += tilt * affine[:3, 1]
    affine[:3] = Rotation.from_rotvec(rotation).as_matrix() @ affine[:3]
    image = Image(stored.array, Grid(stored.grid.shape, affine))
    found = read(slices(image), tmp_path_factory.mktemp("series"))
    assert_same(found, image)


def test_ways_to_hand_over_a_series(tmp_path):
    datasets = slices(CT, StudyTime="1200", StudyID="1")
    folder_of(datasets[:3], tmp_path / "tree/ä b/1")
    folder_of(datasets[3:], tmp_path / "tree/胸/2")
    for name, content in {"README": b"hello" * 99, "empty.dcm": b"", "x.bin": b"\x08\0\1\0" * 99}.items():
        (tmp_path / "tree" / name).write_bytes(content)
    (tmp_path / "tree/loop").symlink_to(tmp_path)
    with zipfile.ZipFile(tmp_path / "export.ZIP", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in (tmp_path / "tree").glob("[!l]*/*/*"):
            archive.writestr(f"../{file.relative_to(tmp_path)}", file.read_bytes())
        archive.writestr("__MACOSX/._IM0.dcm", bytes(82))
    disc = FileSet()
    for dataset in datasets:
        disc.add(dataset)
    disc.write(tmp_path / "disc")
    folder_of(datasets + slices(body(seed=1), 2), tmp_path / "flat")
    one = next(file for file in (tmp_path / "flat").iterdir() if pydicom.dcmread(file).SeriesNumber == 2)
    for source in ("tree", "export.ZIP", "disc", "disc/DICOMDIR"):
        assert_same(read_image(tmp_path / source, modality="CT"), CT)
    assert_same(read_image(one), body(seed=1))


def test_files_without_a_preamble(tmp_path):
    for number, dataset in enumerate(slices(CT)):
        del dataset.file_meta
        dataset.save_as(tmp_path / str(number), implicit_vr=True)
    assert_same(read_image(tmp_path), CT)


@pytest.mark.parametrize("between", [-2.5, 7])
def test_order_and_spacing_come_from_positions_alone(tmp_path, between):
    datasets = slices(
        CT, InstanceNumber=[5, 1, 8, 3, 3, 2, 7, 4], SpacingBetweenSlices=between, SliceThickness=5
    )
    assert_same(read(datasets, tmp_path), CT)


def test_rounded_positions_and_directions_are_not_resampled(tmp_path):
    datasets = slices(body(Grid.upright(GRID.shape, 0.625)))
    for dataset in datasets:
        dataset.ImagePositionPatient = [round(value, 1) for value in dataset.ImagePositionPatient]
    datasets[3].ImageOrientationPatient = [1, 0.00001, 0, 0, 0.99999, 0]
    np.testing.assert_array_equal(read(datasets, tmp_path).array, CT.array)


def test_localizers_reports_and_screenshots_are_left_out(tmp_path):
    larger = body(Grid.upright((12, 20, 24), 5))
    others = slices(larger, ImageType="ORIGINAL\\PRIMARY\\LOCALIZER")
    others += slices(larger, 2, ImageType="DERIVED\\SECONDARY\\SCREEN SAVE")
    others += slices(larger, 4, ImageOrientationPatient="0\\0\\0\\0\\0\\0")
    report, screenshot = slices(CT[:2, :, :], 3)
    del report.PixelData, screenshot.ImagePositionPatient
    report.SOPClassUID, report.Modality = uid.XRayRadiationDoseSRStorage, "SR"
    with pytest.raises(InputError, match="no CT or MR slices"):
        read([*others, report, screenshot], tmp_path)
    assert_same(read(slices(CT), tmp_path), CT)


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize("renamed", [False, True])
def test_slices_sent_twice(tmp_path, count, renamed):
    datasets = slices(CT)
    copies = slices(CT, InstanceNumber=list(range(20, 28))) if renamed else datasets
    image = read(datasets + copies[:count], tmp_path)
    assert_same(image, CT)
    assert image.source.repairs == (f"left out {count} slice(s) sent twice",)
    assert all(read_image(file).grid.matches(GRID) for file in tmp_path.iterdir())


@pytest.mark.parametrize("kept", [[0, 1, 2, 4, 5, 6, 7], [0, 1, 2, 3, 5, 7], [0, 4, 5, 6, 7]])
def test_uneven_slices_stay_at_their_true_positions(tmp_path, kept):
    ramp = Image(CT.array[:1] + 40 * np.arange(8, dtype=np.int16)[:, None, None], GRID)
    image = read([slices(ramp)[index] for index in kept], tmp_path)
    assert_same(image, ramp)
    assert "true positions" in image.source.repairs[0]


def test_gap_over_10_mm_is_refused_saying_where(tmp_path):
    datasets = slices(CT)
    with pytest.raises(InputError, match=r"gap of 12\.5 mm.*z = 102\.5 and 115\.0 mm"):
        read(datasets[:2] + datasets[6:], tmp_path)


def test_slice_shifted_sideways_is_refused(tmp_path):
    datasets = slices(CT)
    datasets[4].ImagePositionPatient[0] += 3
    with pytest.raises(InputError, match=r"z = 110\.0 mm is 3\.0 mm to the side"):
        read(datasets, tmp_path)


@pytest.mark.parametrize("enhanced", [False, True])
def test_rescaling_varies_by_slice(tmp_path, enhanced):
    datasets = slices(CT, RescaleSlope=[1, 0.5, 0.25, 1] * 2, RescaleIntercept=[0, -1024, -1000, 7] * 2)
    image = read([multiframe(datasets[::-1])] if enhanced else datasets, tmp_path)
    assert_same(image, CT)
    assert image.array.dtype == np.int16


def test_stored_values_at_the_ends_of_their_range(tmp_path):
    datasets = slices(CT)
    for dataset in datasets:
        dataset.PixelData = b"\x00\x80" + dataset.PixelData[2:]
    assert (read(datasets, tmp_path / "padded").array[:, 0, 0] == -1024).all()
    for dataset in datasets:
        dataset.update({"PixelRepresentation": 0, "Modality": "MR", "RescaleIntercept": 0})
    assert (read_image(folder_of(datasets, tmp_path / "unsigned")).array[:, 0, 0] == 32768).all()


@pytest.mark.parametrize("signed", [0, 1])
def test_bits_above_those_stored_are_ignored(tmp_path, signed):
    datasets = slices(CT, RescaleIntercept=0 if signed else -1024)
    for dataset in datasets:
        dataset.PixelData = (dataset.pixel_array & 0x0FFF | 0x4000).tobytes()
        dataset.update({"BitsStored": 12, "HighBit": 11, "PixelRepresentation": signed})
    assert_same(read(datasets, tmp_path), CT)


def encode(dataset, syntax, scratch):
    """GDCM compresses what pydicom cannot."""
    compressor = {uid.JPEGLosslessSV1: "JPEG", uid.JPEG2000Lossless: "JPEG2000"}.get(syntax)
    if compressor:
        plane = to_sitk(Image(dataset.pixel_array[None], GRID[:1, :, :]))[:, :, 0]
        sitk.WriteImage(plane, scratch, True, compressor=compressor)
        encoded = pydicom.dcmread(scratch)
        assert encoded.file_meta.TransferSyntaxUID == syntax
        dataset["PixelData"] = encoded["PixelData"]
    elif syntax.is_compressed:
        dataset.compress(syntax)
    elif not syntax.is_little_endian:
        dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


COMPRESSED = [uid.JPEGLosslessSV1, uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.RLELossless]
OTHERS = [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian]


@pytest.mark.parametrize("syntax", COMPRESSED + OTHERS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("intercept", [0, -1024])
def test_transfer_syntaxes(tmp_path, syntax, intercept):
    datasets = [encode(one, syntax, tmp_path / "x.dcm") for one in slices(CT, RescaleIntercept=intercept)]
    assert_same(read(datasets, tmp_path / "series"), CT)


def test_compressed_multiframe(tmp_path):
    assert_same(read([encode(multiframe(slices(CT)), uid.JPEGLSLossless, None)], tmp_path), CT)


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, *COMPRESSED], ids=lambda syntax: syntax.keyword
)
def test_slice_cut_anywhere_is_refused_by_name(tmp_path, syntax):
    folder = folder_of(
        [encode(one, syntax, tmp_path / "x.dcm") for one in slices(CT[:3, :, :])], tmp_path / "s"
    )
    content = (folder / "IM1").read_bytes()
    for length in range(132, len(content) - 10, 29):
        (folder / "IM1").write_bytes(content[:length])
        with pytest.raises(InputError, match=r"IM1: .*truncated"):
            read_image(folder)


def test_oversized_and_broken_input(tmp_path):
    dataset = slices(CT)[0]
    dataset.update({"Rows": 60000, "Columns": 60000})
    with pytest.raises(InputError, match="limit of 2 G"):
        read([dataset], tmp_path / "huge")
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("a", b"")
        archive.getinfo("a").file_size = 21 * 10**9
    with pytest.raises(InputError, match=r"21\.0 GB, over the limit of 20 GB"):
        read_image(tmp_path / "bomb.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "bomb.zip").read_bytes()[:40])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "cut.zip")


@pytest.mark.parametrize("kept", [132, 500])
def test_large_file_that_runs_into_zeros(tmp_path, kept):
    file = folder_of(slices(CT), tmp_path) / "IM0"
    assert_same(read_image(tmp_path), CT)
    content = file.read_bytes()
    file.write_bytes(content + bytes(3_000_000))
    assert_same(read_image(tmp_path), CT)
    file.write_bytes(content[:kept] + bytes(3_000_000))
    with pytest.raises(InputError, match=r"IM0.*zeros"):
        read_image(tmp_path)


def test_mr_given_as_ct(tmp_path):
    with pytest.raises(InputError, match="modality is MR, but CT"):
        read(slices(CT, Modality="MR"), tmp_path)


@pytest.mark.parametrize(
    ("name", "series", "planes"),
    [
        ("enhanced_multiframe", "3", 2),
        ("feet_first", "3000566", 6),
        ("gantry_tilt", "201", 6),
        ("jpeg2000", "0", 12),
        ("jpeg_lossless", "2", 1),
        ("localizer_mixed", "201", 5),
        ("multiphase_one_uid", "5.1", 3),
        ("tilt_uneven_spacing", "2", 9),
        ("two_series", "3", 3),
    ],
)
def test_real_series_end_in_slices_as_itk_reads_them(data, name, series, planes):
    image = read_image(data / "dicom" / name, modality="CT")
    assert (image.source.choices["series"], len(image.array)) == (series, planes)
    files = {pydicom.dcmread(file).SOPInstanceUID: file for file in (data / "dicom" / name).iterdir()}
    for end in (0, -1):
        theirs = read_image(
            sitk.ReadImage(files[image.source.dicom_headers[end].SOPInstanceUID]), modality="CT"
        )
        corners = theirs.grid.to_world([[0, 0, 0], [0, 511, 300]])
        index = image.grid.to_index(corners)
        np.testing.assert_allclose(index[:, 1:], [[0, 0], [511, 300]], atol=0.01)
        np.testing.assert_array_equal(image.array[round(index[0, 0])], theirs.array[0])
