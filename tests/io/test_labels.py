import math
from dataclasses import replace

import highdicom
import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.sr.codedict import codes

from io_samples import AORTA, GRID, assert_same, body, folder_of, nifti, saved, slices, turned, vessels
from medengine import Grid, Image, InputError, Labels
from medengine.io import read_labels, to_sitk, write_image

ALL = {"aorta": 1, "brachiocephalic": 2, "left_carotid": 3, "left_subclavian": 4}
NAMES = ["aorta", "brachiocephalic_trunk", "common_carotid_artery_left", "subclavian_artery_left"]
MAIN = vessels() == 1


def read(array, structures=AORTA, **settings):
    return read_labels(Image(array, GRID), structures, **settings)


def assert_holds(labels, array):
    assert labels.array.dtype == np.uint8
    assert_same(labels, Image(array, GRID))
    assert labels.names == {name: value for name, value in ALL.items() if value == 1 or value in array}


@pytest.mark.parametrize(
    "array",
    [
        MAIN,
        MAIN * np.uint8(255),
        MAIN * 52,
        MAIN * 1000.0,
        MAIN * 0.99999,
        np.where(MAIN, 0.8, 0.2),
        np.where(MAIN, 1, np.nan),
    ],
)
def test_one_structure_of_any_value(array):
    assert_holds(read(array), MAIN)


@pytest.mark.parametrize("values", [(1, 2, 3, 4), (52, 54, 58, 56)])
@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
def test_known_codings(values, dtype):
    assert_holds(read(vessels(values).astype(dtype)), vessels())


def test_whole_body_map():
    array = vessels((52, 54, 58, 56))
    array[0, :4] = np.arange(1, 25)
    assert_holds(read(array), vessels())


@pytest.mark.parametrize(
    "values", [(1, 2), (1, 2, 3), (3, 1, 2), (4, 1, 2, 3), (1, 2, 3, 9), (54, 52, 58, 56)]
)
def test_unclear_numbers_are_listed_and_label_picks_one(values):
    with pytest.raises(InputError, match=rf"label= from .*{values[0]} \(3\.8 ml\)"):
        read(vessels(values))
    labels = read(vessels(values), label=str(values[0]))
    assert_holds(labels, MAIN)
    assert labels.source.choices == {"label": str(values[0])}


def test_four_organs_are_not_taken_for_the_coding():
    organs = np.broadcast_to(np.repeat([1, 2, 3, 4], [9, 5, 5, 5]), GRID.shape)
    with pytest.raises(InputError, match="unclear"):
        read(organs)
    assert_holds(read(organs, replace(AORTA, minor_share=math.inf)), organs)
    with pytest.raises(InputError, match="unclear"):
        read(vessels(), replace(AORTA, max_volume_ml=3))
    far = np.concatenate([vessels((1, 2, 3)), np.zeros((12, 20, 24), np.uint8)])
    far[-1, 0, 0] = 4
    with pytest.raises(InputError, match="unclear"):
        read_labels(Image(far, Grid(far.shape, GRID.affine)), AORTA)


def test_label_joins_values_and_must_exist():
    assert_holds(read(vessels((7, 9, 11)), label="7+9"), vessels((1, 1)))
    assert_holds(read(vessels(), label="1"), vessels())
    with pytest.raises(InputError, match="no label 5"):
        read(vessels(), label="5")


def test_empty_mask_stays_empty():
    assert_holds(read(np.zeros(GRID.shape)), np.zeros(GRID.shape))


@pytest.mark.parametrize("array", [body().array, body().array + 0.5])
def test_scan_given_as_mask(array):
    with pytest.raises(InputError, match="a scan"):
        read(array)


def test_mask_keeps_its_own_grid_and_must_overlap():
    part = turned(Image(vessels(), GRID)[1:, 3:17, 2:], (2, 0, 1), (1, -1, -1))
    assert read_labels(part, AORTA, like=body()).grid.matches(part.grid)
    elsewhere = body(Grid.upright(GRID.shape, GRID.spacing_mm, (0, 0, -500)))
    with pytest.raises(InputError, match=r"z 102 to 115 mm.*does not overlap.*z -500 to -482 mm"):
        read_labels(part, AORTA, like=elsewhere)


def test_written_labels_keep_their_names(tmp_path):
    write_image(Labels(vessels((1, 3)), GRID, {"aorta": 1, "left_carotid": 3}), tmp_path / "mask.nii.gz")
    assert_holds(read_labels(tmp_path / "mask.nii.gz", AORTA), vessels((1, 3)))
    np.testing.assert_array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "mask.nii.gz")), vessels((1, 3))
    )
    np.testing.assert_array_equal(nibabel.load(tmp_path / "mask.nii.gz").get_fdata().T, vessels((1, 3)))


def with_table(array, path):
    table = {1: "spleen", 7: NAMES[0], 8: NAMES[1], 9: NAMES[2], 10: NAMES[3]}
    rows = "".join(f'<Label Key="{key}" Red="1"><![CDATA[{name}]]></Label>' for key, name in table.items())
    image = nifti(array)
    xml = f'<?xml version="1.0"?><CaretExtension><LabelTable>{rows}</LabelTable></CaretExtension>'
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension(0, xml.encode()))
    return saved(image, path)


def test_label_table_and_stale_copies_of_it(tmp_path):
    path = tmp_path / "total.nii.gz"
    assert_holds(read_labels(with_table(vessels((7, 8, 9, 10)), path), AORTA), vessels())
    assert_holds(read_labels(with_table(vessels((255,)), path), AORTA), MAIN)
    assert not read_labels(with_table(vessels((1, 8)), path), AORTA).select("aorta").array.any()
    with pytest.raises(InputError, match=r"spleen.*label=1"):
        read_labels(with_table(vessels((1,)), path), AORTA)
    assert_holds(read_labels(path, AORTA, label="1"), MAIN)


def test_folder_of_structures(tmp_path):
    for value, name in enumerate([*NAMES, "heart"], start=1):
        saved(nifti((vessels() == value).astype(np.uint8)), tmp_path / f"{name}.nii.gz")
    assert_holds(read_labels(tmp_path, AORTA), vessels())
    (tmp_path / "aorta.nii.gz").rename(tmp_path / "vessel.nii.gz")
    with pytest.raises(InputError, match=r"label= from.*heart.*vessel"):
        read_labels(tmp_path, AORTA)
    assert_holds(read_labels(tmp_path, AORTA, label="vessel"), vessels())


def slicer_file(path, layers, segments):
    images = [to_sitk(Image(layer.astype(np.uint8), GRID)) for layer in layers]
    image = sitk.Compose(images) if len(images) > 1 else images[0]
    for number, segment in enumerate(segments):
        for key, value in zip(("Name", "LabelValue", "Layer"), segment, strict=False):
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(image, path, True)
    return path


@pytest.mark.parametrize(
    ("layers", "segments", "expected"),
    [
        ([vessels((2, 1))], [("Brachiocephalic trunk", 1, 0), ("Thoracic Aorta", 2, 0)], vessels((1, 2))),
        ([~MAIN, MAIN], [("heart", 1, 0), ("Aorta", 1, 1)], MAIN),
        ([~MAIN, MAIN], [("heart",), ("Aorta",)], MAIN),
        ([MAIN], [("Segment_1", 1, 0)], MAIN),
    ],
    ids=["one layer", "layers", "before 4.11", "unnamed"],
)
def test_slicer_segmentations(tmp_path, layers, segments, expected):
    assert_holds(read_labels(slicer_file(tmp_path / "a.seg.nrrd", layers, segments), AORTA), expected)


@pytest.mark.parametrize(
    ("names", "label"), [(("Segment_1", "Segment_2"), "segment_2"), (("aorta", "aorta"), "2")]
)
def test_unclear_segments_are_listed(tmp_path, names, label):
    path = slicer_file(tmp_path / "a.seg.nrrd", [vessels((2, 1))], [(names[0], 1, 0), (names[1], 2, 0)])
    with pytest.raises(InputError, match=rf"1 \({names[0]}\), 2 \({names[1]}\)"):
        read_labels(path, AORTA)
    assert_holds(read_labels(path, AORTA, label=label), MAIN)


def dicom_seg(path, array, grid, kind="BINARY", **options):
    unknown = dict.fromkeys(
        ["PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyTime"]
    )
    sources = slices(body(grid), **unknown)
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Aorta, "MANUAL")
        for number, name in enumerate(NAMES[: array.max()], start=1)
    ]
    identity = uid.generate_uid(), 9, uid.generate_uid(), 1, "maker", "model", "1", "1"
    highdicom.seg.Segmentation(sources, array, kind, segments, *identity, **options).save_as(path)
    return path


@pytest.mark.parametrize(
    ("kind", "syntax"),
    [
        ("BINARY", uid.ExplicitVRLittleEndian),
        ("FRACTIONAL", uid.RLELossless),
        ("LABELMAP", uid.ExplicitVRLittleEndian),
    ],
)
@pytest.mark.parametrize("columns", [24, 21])
def test_dicom_seg(tmp_path, kind, syntax, columns):
    mask = Image(vessels(), GRID)[:, :19, :columns]
    mask.array[3] = 0
    path = dicom_seg(tmp_path / "seg.dcm", mask.array, mask.grid, kind, transfer_syntax_uid=syntax)
    folder_of(slices(body()), tmp_path)
    for labels in (read_labels(path, AORTA, like=body()), read_labels(tmp_path, AORTA)):
        assert_same(labels, mask)
        assert labels.names == ALL


def test_dicom_seg_cut_by_the_scan_still_touches_its_edge(tmp_path):
    mask = Image(vessels(), GRID)[2:, :, :]
    assert_same(read_labels(dicom_seg(tmp_path / "seg", mask.array, mask.grid), AORTA, like=mask), mask)


def test_dicom_that_is_no_segmentation(tmp_path):
    with pytest.raises(InputError, match="no mask file or DICOM SEG, only DICOM CT"):
        read_labels(folder_of(slices(body()), tmp_path), AORTA)


def test_real_multi_label_file(data):
    whole = read_labels(data / "aorta/masks/tsds_s0004_multilabel.nii.gz", AORTA)
    stored = np.asarray(nibabel.load(data / "aorta/masks/tsds_s0004_multilabel.nii.gz").dataobj).T
    for name, value in AORTA.codings[1].items():
        np.testing.assert_array_equal(whole.select(name).array, stored == value)
