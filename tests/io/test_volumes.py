import gzip
import hashlib
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from io_samples import AORTA, AXIS_ORDERS, GRID, assert_same, body, nifti, ras, saved, turned
from medengine import Grid, Image, InputError, OutputError, UsageError
from medengine.io import read_displacement, read_image, read_labels, to_sitk, write_displacement, write_image

CT = body()


def triples(low, high):
    return st.tuples(*[st.floats(low, high)] * 3)


@st.composite
def grids(draw, shear=0.0):
    """Any rotation, handedness, spacing and origin."""
    affine = np.eye(4)
    skew = np.eye(3) + np.diag([draw(st.floats(-shear, shear)), 0], -1)
    steps = np.multiply(draw(triples(0.3, 6)), [draw(st.sampled_from([-1, 1])), 1, 1])
    affine[:3, :3] = Rotation.from_rotvec(draw(triples(-3, 3))).as_matrix() @ skew * steps
    affine[:3, 3] = draw(triples(-1500, 1500))
    return Grid(GRID.shape, affine)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_all_48_axis_orders(tmp_path, suffix):
    for order, signs in AXIS_ORDERS:
        stored, path = turned(CT, order, signs), tmp_path / f"ct{suffix}"
        if suffix == ".nii.gz":
            saved(nifti(stored.array, stored.grid), path)
        else:
            sitk.WriteImage(to_sitk(stored), path)
        image = read_image(path, modality="CT")
        assert image.grid.matches(stored.grid)
        assert_same(image, CT)


@given(grid=grids(shear=0.5), dtype=st.sampled_from(["i2", "f4", ">i2", "f8", "i8"]))
def test_writing_then_reading_never_moves_a_voxel(tmp_path_factory, grid, dtype):
    path = tmp_path_factory.mktemp("trip") / "ct.nii.gz"
    write_image(Image(CT.array.astype(dtype), grid), path)
    image = read_image(path)
    assert image.grid.matches(grid)
    np.testing.assert_array_equal(image.array, CT.array)
    np.testing.assert_allclose(nibabel.load(path).affine, ras(grid), atol=1e-4)


@given(grid=grids())
def test_itk_agrees_on_where_voxels_lie(tmp_path_factory, grid):
    path = tmp_path_factory.mktemp("itk") / "ct.nii"
    write_image(Image(CT.array, grid), path)
    for image in (sitk.ReadImage(path), to_sitk(Image(CT.array, grid))):
        np.testing.assert_allclose(
            image.TransformIndexToPhysicalPoint((20, 11, 7)), grid.to_world((7, 11, 20)), atol=1e-2
        )
        assert image[20, 11, 7] == CT.array[7, 11, 20]
    assert read_image(to_sitk(Image(CT.array, grid))).grid.matches(grid)


@pytest.mark.parametrize("skew", [3e-4, 0.3])
def test_skewed_axes_are_kept_and_itk_opens_what_is_written(tmp_path, skew):
    affine = GRID.affine.copy()
    affine[1, 0] = skew * 2.5
    grid = Grid(GRID.shape, affine)
    image = read_image(saved(nifti(CT.array, grid), tmp_path / "in.nii"), modality="CT")
    assert image.grid.matches(grid)
    write_image(image, tmp_path / "out.nii")
    assert sitk.ReadImage(tmp_path / "out.nii").GetSize() == GRID.shape[::-1]
    assert read_image(tmp_path / "out.nii").source.repairs == ()


def test_real_header_that_itk_refuses(data):
    path = data / "aorta/masks/tsds_s0004.nii.gz"
    np.testing.assert_allclose(ras(read_labels(path, AORTA).grid), nibabel.load(path).affine)


@pytest.mark.parametrize(("unit", "per_mm"), [("meter", 1e-3), ("micron", 1e3)])
def test_other_units(tmp_path, unit, per_mm):
    stored = nibabel.Nifti1Image(CT.array.T, np.diag([per_mm] * 3 + [1]) @ ras(GRID))
    stored.header.set_xyzt_units(unit, "sec")
    image = read_image(saved(stored, tmp_path / "ct.nii"))
    assert_same(image, CT)
    assert "millimetres" in image.source.repairs[0]
    stored.header.set_xyzt_units("mm")
    with pytest.raises(InputError, match="unit must be wrong"):
        read_image(saved(stored, tmp_path / "ct.nii"))


def with_forms(path, qform, sform):
    image = nibabel.Nifti1Image(CT.array.T, None)
    image.header.set_qform(*qform)
    image.header.set_sform(*sform)
    return saved(image, path)


RIGHT, SCALED, ABSENT = ras(GRID), np.diag([1.2, 1.2, 1.2, 1]) @ ras(GRID), (None, 0)
MIRRORED = np.diag([-1, 1, 1, 1]) @ RIGHT


@pytest.mark.parametrize(
    ("qform", "sform", "repaired"),
    [
        ((RIGHT, 1), ABSENT, False),
        ((RIGHT, 1), (SCALED, 0), False),
        ((RIGHT, 0), (RIGHT, 2), False),
        (ABSENT, (RIGHT, 1), True),
        ((MIRRORED, 1), (RIGHT, 2), True),
        ((RIGHT, 1), (SCALED, "mni"), True),
        ((RIGHT, 1), (np.zeros((4, 4)), 1), True),
    ],
)
def test_qform_and_sform(tmp_path, qform, sform, repaired):
    image = read_image(with_forms(tmp_path / "ct.nii", qform, sform))
    assert_same(image, CT)
    assert bool(image.source.repairs) == repaired


@pytest.mark.parametrize(("sform", "cause"), [(ABSENT, "neither"), ((np.eye(4), 2), "both 1 mm")])
def test_unknown_geometry_is_refused(tmp_path, sform, cause):
    with pytest.raises(InputError, match=cause):
        read_image(with_forms(tmp_path / "ct.nii", (RIGHT, 0), sform))


def test_scl_slope(tmp_path):
    stored = nifti(((CT.array + 1024) * 2).astype(np.uint16))
    stored.header.set_slope_inter(0.5, -1024)
    image = read_image(saved(stored, tmp_path / "ct.nii.gz"), modality="CT")
    assert_same(image, CT)
    assert image.array.dtype == np.int16


@pytest.mark.parametrize(
    "stored",
    [
        nifti(CT.array[None]),
        nifti(CT.array[None, None]),
        nibabel.Nifti2Image(CT.array.T, RIGHT),
        nibabel.Nifti1Image(CT.array.T, RIGHT, nibabel.Nifti1Header(endianness=">"), dtype="i2"),
    ],
    ids=["4D", "5D", "NIfTI-2", "big-endian"],
)
def test_other_layouts(tmp_path, stored):
    assert_same(read_image(saved(stored, tmp_path / "ct.nii.gz"), modality="CT"), CT)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha"])
def test_upper_case_suffix_and_other_scripts(tmp_path, suffix):
    sitk.WriteImage(to_sitk(CT), tmp_path / f"ct{suffix}")
    path = (tmp_path / f"ct{suffix}").rename(tmp_path / f"Müller 胸部 v1.2{suffix.upper()}")
    assert_same(read_image(str(path), modality="CT"), CT)


def test_gzip_is_told_by_content_and_may_have_several_members(tmp_path):
    content = nifti(CT.array).to_bytes()
    (tmp_path / "plain.nii.gz").write_bytes(content)
    (tmp_path / "zipped.nii").write_bytes(gzip.compress(content[:999]) + gzip.compress(content[999:]))
    for path in tmp_path.iterdir():
        image = read_image(path)
        assert_same(image, CT)
        assert image.source.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


def test_highest_b_value_of_a_4d_file(tmp_path):
    frames = np.stack([np.full(GRID.shape, value, np.int16) for value in (900, 10, 300, 20)])
    path = saved(nifti(frames), tmp_path / "dwi.nii.gz")
    with pytest.raises(InputError, match=r"4 volumes.*\.bval"):
        read_image(path, modality="MR", role="dwi")
    (tmp_path / "dwi.bval").write_text("0 1400 800 1400\n")
    image = read_image(path, modality="MR", role="dwi")
    assert (image.array == 15).all()
    assert image.source.choices == {"b_value": 1400}
    (tmp_path / "dwi.bval").write_text("0 1400")
    with pytest.raises(InputError, match="one b-value for each"):
        read_image(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.99])
def test_truncated_files_are_refused(tmp_path, suffix, compressed, kept):
    path = tmp_path / f"ct{suffix}"
    sitk.WriteImage(to_sitk(CT), path, compressed)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"^\S+ct{suffix}: [^\n]*truncated[^\n]*$"):
        read_image(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_flipped_bits_are_refused(tmp_path, suffix):
    path = tmp_path / f"ct{suffix}"
    sitk.WriteImage(to_sitk(CT), path, True)
    content = bytearray(path.read_bytes())
    content[-300] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(InputError, match="corrupt"):
        read_image(path)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("", "does not place the voxels"),
        (
            'space: LPS\nspace directions: (1,0,0) (0,1,0) (0,0,1)\nspace units: "cm" "cm" "cm"\n',
            "units are cm",
        ),
    ],
)
def test_nrrd_that_itk_would_take_for_millimetres(tmp_path, header, cause):
    start = f"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n{header}\n"
    (tmp_path / "a.nrrd").write_bytes(start.encode() + bytes(8))
    with pytest.raises(InputError, match=cause):
        read_image(tmp_path / "a.nrrd")


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
def test_oversized_headers_are_refused_under_a_memory_cap(tmp_path):
    for name, size in (("over", 2000), ("under", 1200)):
        header = nifti(CT.array).header
        header.set_data_shape((size,) * 3)
        (tmp_path / f"{name}.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(9999)))
    (tmp_path / "over.mha").write_text(
        "NDims = 3\nDimSize = 2000 2000 2000\nElementSpacing = 1 1 1\nElementType = MET_SHORT\n"
        "ElementDataFile = LOCAL\n"
    )
    script = """
import pathlib, resource, sys, medengine.io
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try: medengine.io.read_image(path)
    except medengine.InputError as error: print(error)
assert "torch" not in sys.modules
"""
    lines = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).splitlines()
    assert ["limit of 2 G" in line for line in lines] == [True, True, False]
    assert "truncated" in lines[2]


def test_what_is_no_image(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    saved(nifti(CT.array[0]), tmp_path / "flat.nii")
    sitk.WriteImage(sitk.Compose([to_sitk(CT)] * 3), tmp_path / "colour.mha")
    causes = {"absent.nii": "no such", "notes.txt": "not DICOM", "flat.nii": "2D", "colour.mha": "3 volumes"}
    for name, cause in {**causes, "": "no DICOM files.*colour.mha"}.items():
        with pytest.raises(InputError, match=cause):
            read_image(tmp_path / name)
    with pytest.raises(UsageError, match="ndarray"):
        read_image(CT.array)


def test_displacement_moves_points_as_itk_does(tmp_path):
    grid = turned(CT, (1, 0, 2), (1, -1, 1)).grid
    field = np.random.default_rng(0).normal(size=(*grid.shape, 3)).astype(np.float32)
    write_displacement(field, grid, tmp_path / "ours.nii.gz")
    theirs = sitk.ReadImage(tmp_path / "ours.nii.gz", sitk.sitkVectorFloat64)
    sitk.WriteImage(theirs, tmp_path / "itk.nii.gz")
    point = grid.to_world((3, 4, 5))
    moved = sitk.DisplacementFieldTransform(theirs).TransformPoint(point)
    np.testing.assert_allclose(moved, point + field[3, 4, 5], atol=1e-4)
    for name in ("ours.nii.gz", "itk.nii.gz"):
        array, found = read_displacement(tmp_path / name)
        assert found.matches(grid)
        np.testing.assert_array_equal(array, field)


def test_field_marked_as_displacement_is_read_as_itk_reads_it(tmp_path):
    stored = nifti(np.random.default_rng(0).normal(size=(3, 1, *GRID.shape)).astype(np.float32))
    stored.header.set_intent(1006)
    path = saved(stored, tmp_path / "field.nii")
    np.testing.assert_array_equal(read_displacement(path)[0], sitk.GetArrayFromImage(sitk.ReadImage(path)))


def test_failed_write_leaves_nothing(tmp_path):
    (tmp_path / "taken.nii").mkdir()
    for name in ("taken.nii", "absent/ct.nii", "ct.png"):
        with pytest.raises(OutputError, match=name):
            write_image(CT, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["taken.nii"]
