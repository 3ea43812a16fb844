import datetime

import numpy as np
import pytest

from io_samples import GRID, assert_same, body, folder_of, multiframe, slices, turned
from medengine import Grid, Image, InputError
from medengine.io import find_studies, read_image
from medengine.io.dicom.pixels import Pixels

FIRST, SECOND = body(), body(seed=1)
THIN = body(Grid.upright((16, 20, 24), (1.25, 1.5, 1.25), (-14, -20, 100)))


def chosen(datasets, folder, **settings):
    return read_image(folder_of(datasets, folder), **settings).source.choices["series"]


@pytest.mark.parametrize("sharp", ["LUNG", "B70f", "Br64d\\3", "FC51", "YB"])
def test_ranking_is_coverage_then_kernel_then_thickness(tmp_path, sharp):
    assert chosen(slices(THIN[:8, :, :], 1) + slices(FIRST, 2, ConvolutionKernel=sharp), tmp_path) == "2"
    assert chosen(slices(THIN, 3, ConvolutionKernel=sharp), tmp_path) == "3"
    assert chosen(slices(FIRST, 4, ConvolutionKernel="B30f"), tmp_path) == "4"
    assert chosen(slices(THIN, 5, ConvolutionKernel="STANDARD", SeriesDescription="Thin"), tmp_path) == "5"
    assert chosen(slices(turned(THIN, (1, 0, 2), (1, 1, 1)), 6), tmp_path) == "5"
    for series, expected in {"1": "1", "2.25.73": "3", "thin": "5", "6": "6"}.items():
        assert chosen([], tmp_path, series=series) == expected
    with pytest.raises(
        InputError, match=r"no series 9.*2 \(8 CT slices of 2\.5 mm over 20 mm, sharp kernel\)"
    ):
        read_image(tmp_path, series="9")


def test_only_the_chosen_series_has_its_pixels_read(tmp_path, monkeypatch):
    opened, original = [], Pixels.__init__
    monkeypatch.setattr(
        Pixels, "__init__", lambda self, header: opened.append(header) or original(self, header)
    )
    datasets = (
        slices(FIRST, 1, AcquisitionNumber=1) + slices(SECOND, 1, AcquisitionNumber=2) + slices(THIN, 2)
    )
    assert chosen(datasets, tmp_path) == "2"
    assert [header.dataset.SeriesNumber for header in opened] == [2] * 16


@pytest.mark.parametrize("other", [{"PatientID": "OTHER-8"}, {"StudyInstanceUID": "2.25.9"}])
def test_several_studies_are_listed_and_found(tmp_path, other):
    folder_of(slices(FIRST) + slices(SECOND, 2, StudyDate="20250101", **other), tmp_path)
    with pytest.raises(InputError, match=r"2 studies.*study 1: .*study 2: ") as error:
        read_image(tmp_path)
    assert "PATIENT" not in str(error.value)
    assert_same(read_image(tmp_path, series="2"), SECOND)
    studies = {study.date: study for study in find_studies(tmp_path)}
    assert_same(read_image(studies[datetime.date(2024, 2, 29)].files), FIRST)
    assert_same(read_image(studies[datetime.date(2025, 1, 1)].files), SECOND)


def test_damaged_file_fails_only_its_own_study(tmp_path):
    folder_of(slices(FIRST), tmp_path / "a")
    damaged = folder_of(slices(SECOND, 2, PatientID="Z"), tmp_path / "b") / "IM0"
    damaged.write_bytes(damaged.read_bytes()[:400])
    whole, broken = find_studies(tmp_path)
    assert_same(read_image(whole.files), FIRST)
    with pytest.raises(InputError, match=r"IM0.*truncated"):
        read_image(broken.files)


def test_a_folder_of_nothing_but_damaged_files_is_a_study_that_fails(tmp_path):
    folder_of(slices(FIRST), tmp_path / "a")
    for file in folder_of(slices(SECOND, 2, PatientID="Z"), tmp_path / "b").iterdir():
        file.write_bytes(file.read_bytes()[:400])
    broken, whole = find_studies(tmp_path)
    assert_same(read_image(whole.files), FIRST)
    with pytest.raises(InputError, match="truncated"):
        read_image(broken.files)


EARLY, LATE = list(range(1, 9)), list(range(9, 17))


@pytest.mark.parametrize("series_uid", ["2.25.71", ""])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"AcquisitionNumber": 1}, {"AcquisitionNumber": 2}),
        ({"AcquisitionNumber": EARLY}, {"AcquisitionNumber": LATE}),
        ({"TemporalPositionIdentifier": 1}, {"TemporalPositionIdentifier": 2}),
        ({"AcquisitionTime": "120000"}, {"AcquisitionTime": "120040"}),
        ({"AcquisitionTime": "120000.1"}, {"AcquisitionTime": "120000.4"}),
        ({"InstanceNumber": EARLY}, {"InstanceNumber": LATE}),
        ({"InstanceNumber": EARLY}, {"InstanceNumber": LATE[::-1]}),
        ({"InstanceNumber": list(range(1, 17, 2))}, {"InstanceNumber": list(range(2, 17, 2))}),
    ],
)
def test_phases_are_never_interleaved(tmp_path, first, second, series_uid):
    early, late = (
        slices(image, SeriesInstanceUID=series_uid, **tags)
        for image, tags in ((FIRST, first), (SECOND, second))
    )
    folder_of(early + late, tmp_path)
    assert_same(read_image(tmp_path), FIRST)
    assert_same(read_image(tmp_path, series="1.2"), SECOND)


@pytest.mark.parametrize("shift_mm", [0, 0.75, 1.25])
@pytest.mark.parametrize(
    "second", [{"AcquisitionNumber": 2}, {"AcquisitionTime": "1201"}, {"InstanceNumber": LATE}]
)
def test_phases_that_overlap_in_part(tmp_path, shift_mm, second):
    later = body(Grid.upright((6, 20, 24), GRID.spacing_mm, (-14, -20, 105 + shift_mm)), seed=1)
    shared = {"AcquisitionNumber": 1, "AcquisitionTime": "1200"}
    folder_of(slices(FIRST, **shared) + slices(later, **shared | second), tmp_path)
    assert_same(read_image(tmp_path), FIRST)
    assert_same(read_image(tmp_path, series="1.2"), later)


def test_phases_of_an_enhanced_file(tmp_path):
    pairs = zip(slices(FIRST, TemporalPositionIndex=1), slices(SECOND, TemporalPositionIndex=2), strict=True)
    assert_same(
        read_image(folder_of([multiframe([one for pair in pairs for one in pair])], tmp_path), series="1.2"),
        SECOND,
    )


def test_phases_with_nothing_to_tell_them_apart(tmp_path):
    with pytest.raises(InputError, match="positions repeat"):
        read_image(folder_of(slices(FIRST) + slices(SECOND), tmp_path / "mixed"))
    folder_of(slices(FIRST), tmp_path / "apart/a")
    folder_of(slices(SECOND), tmp_path / "apart/b")
    assert_same(read_image(tmp_path / "apart", series="1.2"), SECOND)


@pytest.mark.parametrize(("modality", "numbers"), [("CT", [1, 1, 2, 2, 3, 3, 4, 4]), ("MR", [1, 2] * 4)])
def test_one_volume_from_several_acquisitions(tmp_path, modality, numbers):
    assert_same(
        read_image(folder_of(slices(FIRST, Modality=modality, AcquisitionNumber=numbers), tmp_path)), FIRST
    )


def test_ct_roles_come_from_descriptions(tmp_path):
    names = {1: "Heart native", 2: "Abd_ART 2.5", 3: "Portal venous 2.5"}
    for number, name in names.items():
        folder_of(
            slices(FIRST, number, SeriesDescription=name, AcquisitionTime=f"120{number}"), tmp_path / name
        )
    assert chosen([], tmp_path, role="arterial") == "2"
    assert (
        chosen(slices(THIN, 4, SeriesDescription="PV thin", AcquisitionTime="1203"), tmp_path, role="venous")
        == "4"
    )
    assert chosen([], tmp_path / names[1], role="arterial") == "1"
    with pytest.raises(InputError, match="looks venous"):
        read_image(tmp_path / names[3], role="arterial")
    for series, expected in {"3": "3", "venous:2, arterial:1": "1", "venous:1": "2"}.items():
        assert chosen([], tmp_path, role="arterial", series=series) == expected


@pytest.mark.parametrize(("number", "name"), [(1, "ART/CHEST"), (2, "Abdomen"), (2, "arterial + venous")])
def test_unclear_roles_are_listed(tmp_path, number, name):
    early = slices(FIRST, SeriesDescription=name, AcquisitionTime="120000")
    folder_of(early + slices(SECOND, number, SeriesDescription=name, AcquisitionTime="120040"), tmp_path)
    with pytest.raises(InputError, match=r"arterial is unclear.*at 0 s.*at 40 s"):
        read_image(tmp_path, role="arterial")


def mr(value, number, **tags):
    return slices(Image(np.full(GRID.shape, value), GRID), number, Modality="MR", RescaleIntercept=0, **tags)


def diffusion(value, b_value, maker, **tags):
    datasets = mr(value, 5, Manufacturer=maker, SeriesDescription="ep2d_diff_tra", **tags)
    element = {
        "SIEMENS": (0x0019100C, "IS", b_value),
        "GE MEDICAL SYSTEMS": (0x00431039, "IS", [10**9 + b_value, 8, 0, 0]),
        "Philips": (0x20011003, "FL", b_value),
    }.get(maker, ("DiffusionBValue", "FD", b_value))
    for dataset in datasets:
        dataset.add_new(*element)
    return datasets


@pytest.mark.parametrize("maker", ["SIEMENS", "GE MEDICAL SYSTEMS", "Philips", "enhanced", "other"])
@pytest.mark.parametrize("syntax", ["1.2.840.10008.1.2", "1.2.840.10008.1.2.1"])
def test_mr_roles_and_the_highest_b_value(tmp_path, maker, syntax):
    datasets = diffusion(500, 0, maker) + diffusion(100, 1400, maker) + diffusion(300, 800, maker)
    datasets = [multiframe(datasets)] if maker == "enhanced" else datasets
    for dataset in datasets:
        dataset.file_meta.TransferSyntaxUID = syntax
    one_slice = folder_of(datasets, tmp_path) / "IM0"
    adc = mr(900, 6, SeriesDescription="ep2d_diff_tra_ADC", DiffusionBValue=2000)
    folder_of(
        mr(200, 2, SeriesDescription="t2_tse_tra") + mr(7, 3, SeriesDescription="t1_vibe") + adc, tmp_path
    )
    for role, value in {"t2": 200, "adc": 900, "dwi": 100}.items():
        assert (read_image(tmp_path, modality="MR", role=role).array == value).all()
    for source, series in ((tmp_path, "5"), (one_slice, None)):
        assert read_image(source, series=series).source.choices["b_value"] == 1400


def test_directions_at_the_highest_b_value_are_averaged(tmp_path):
    datasets = diffusion(100, 800, "other") + diffusion(120, 800, "other", InstanceNumber=LATE)
    assert (
        read_image(folder_of(datasets + diffusion(500, 0, "other"), tmp_path), role="dwi").array == 110
    ).all()
