"""Against the real PyRadiomics."""

import logging
import os
import sys
from importlib import util

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import medengine
from io_samples import AXIS_ORDERS, turned
from medengine import Grid, Image, Labels, Missing, Runtime, Segmentation, UsageError, io
from medengine_radiomics.measurer import INSTALL, Radiomics, RadiomicsSettings
from report_samples import chest, run

needs_library = pytest.mark.skipif(
    not util.find_spec("radiomics") and not os.environ.get("CI"), reason=INSTALL
)
GRID = Grid.upright((24, 30, 44), (1.5, 1.2, 1.0), (-22, -18, -18))
SEMI_AXES_MM = np.array([17, 11, 8])
# Four standard deviations of a solid ellipsoid along its shortest axis.
LEAST_AXIS_MM = 4 * SEMI_AXES_MM[2] / np.sqrt(5)


def world(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def egg(grid=GRID):
    inside = np.linalg.norm(world(grid) / SEMI_AXES_MM, axis=-1) < 1
    return Labels(inside.astype(np.uint8), grid, {"egg": 1})


def noise(grid=GRID):
    return Image(np.random.default_rng(0).normal(100, 40, grid.shape).astype(np.int16), grid)


def measure(labels, images=None, **chosen):
    return Radiomics(RadiomicsSettings(**chosen), Runtime()).measure(Segmentation(labels), images or {})


@needs_library
def test_every_feature_is_the_librarys_own_and_nothing_is_printed(capfd, caplog):
    with caplog.at_level(logging.DEBUG):
        found = measure(egg(), {"ct": noise(), "lungs": egg()})
    assert capfd.readouterr() == ("", "")
    assert not [record for record in caplog.records if record.name.startswith("radiomics")]
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    expected = RadiomicsFeatureExtractor(additionalInfo=False).execute(io.to_sitk(noise()), io.to_sitk(egg()))
    table = found.tables["radiomics"]
    ours = {f"original_{name}": value for name, value in zip(table["feature"], table["value"], strict=True)}
    assert len(ours) == 107 and set(table["source"]) == {"mask", "ct"}
    assert ours == pytest.approx({name: float(np.real(value)) for name, value in expected.items()})
    assert found.values["egg"]["least_axis_length_mm"] == pytest.approx(LEAST_AXIS_MM, rel=0.02)


@needs_library
@settings(max_examples=6)
@given(st.sampled_from(AXIS_ORDERS))
def test_the_order_of_storage_changes_nothing(order):
    stored = turned(egg(), *order)
    found = measure(Labels(stored.array, stored.grid, {"egg": 1}), {"ct": turned(noise(), *order)})
    expected = measure(egg(), {"ct": noise()})
    assert found.tables["radiomics"]["value"] == pytest.approx(expected.tables["radiomics"]["value"])


@needs_library
def test_a_sheared_grid_is_measured_in_the_world():
    affine = GRID.affine.copy()
    affine[1, 0], affine[1, 3] = 0.9, -28
    grid = Grid(GRID.shape, affine)
    ramp = Image((200 + 10 * world(grid)[..., 1]).astype(np.float32), grid)
    found = measure(egg(grid), {"ct": ramp}).values["egg"]
    assert found["least_axis_length_mm"] == pytest.approx(LEAST_AXIS_MM, rel=0.03)
    assert found["features"]["mask"]["shape_VoxelVolume"] == pytest.approx(
        4.18879 * SEMI_AXES_MM.prod(), rel=0.03
    )
    assert found["features"]["ct"]["firstorder_Mean"] == pytest.approx(200, abs=3)


@needs_library
def test_an_image_on_another_grid_keeps_its_own_voxels():
    fine = Grid.covering((-25, -20, -20), (25, 20, 20), 0.9)
    checks = Image((np.indices(fine.shape).sum(axis=0) % 2 * 100).astype(np.int16), fine)
    found = measure(egg(), {"t2": checks, "part": checks[:20, :, :]}).values["egg"]["features"]
    assert found["t2"]["firstorder_Variance"] == pytest.approx(2500, rel=0.01)
    assert found["part"] == Missing("the label reaches beyond the image")


@needs_library
def test_what_cannot_be_measured_has_a_reason():
    array = egg().array.copy()
    array[0, 0, 0], array[1, :5, :5] = 2, 3
    labels = Labels(array, GRID, {"egg": 1, "speck": 2, "sheet": 3, "absent": 4})
    found = measure(labels, {"ct": noise()}, bin_width=0.01).values
    assert all(
        isinstance(found[name]["least_axis_length_mm"], Missing) for name in ("speck", "sheet", "absent")
    )
    assert "raise measurement.bin_width" in found["egg"]["features"]["ct"].reason
    assert list(measure(egg(), {"ct": noise()}, features="shape").values["egg"]["features"]) == ["mask"]


@needs_library
def test_it_stands_beside_the_sweep(tmp_path, open_page):
    values = run(tmp_path, mask=chest().labels, measurement="radiomics").measurements
    least = values["radiomics"]["aorta"]["least_axis_length_mm"]
    assert values["max_diameter_mm"] > 45 and 20 < least < 45
    assert len(io.read_table(tmp_path / "radiomics.csv")["feature"]) == 14
    rows = open_page(tmp_path / "report.html").locator("tr", has_text="radiomics").all_inner_texts()
    assert rows == [f"radiomics: aorta least axis length mm\t{least:.1f}"]


def test_without_the_library_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "radiomics", None)
    with pytest.raises(UsageError, match="pip install --no-build-isolation pyradiomics==3"):
        medengine.run("aorta", mask="never read.nii.gz", measurement="radiomics")


@needs_library
@given(st.integers(0, 10_000), st.floats(0.05, 0.9), st.tuples(*[st.floats(0.4, 5)] * 3))
def test_shape_features_are_the_librarys_on_ragged_masks(seed, share, spacing):
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    inside = np.random.default_rng(seed).random((6, 9, 7)) < share
    inside[1, 1, 1] = inside[3, 4, 5] = True
    labels = Labels(np.pad(inside, 2).astype(np.uint8), Grid.upright((10, 13, 11), spacing), {"rag": 1})
    extractor = RadiomicsFeatureExtractor(additionalInfo=False)
    extractor.disableAllFeatures()
    extractor.enableFeatureClassByName("shape")
    expected = extractor.execute(*[io.to_sitk(labels)] * 2)
    ours = {
        f"original_{name}": value for name, value in measure(labels).values["rag"]["features"]["mask"].items()
    }
    assert ours == pytest.approx({name: float(np.real(value)) for name, value in expected.items()}, abs=1e-6)
