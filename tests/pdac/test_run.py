import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import medengine
from io_samples import folder_of, slices, turned
from medengine import (
    Grid,
    Image,
    InputError,
    Labels,
    Segmentation,
    Segmenter,
    Source,
    UsageError,
    hookimpl,
    learning,
    ops,
)
from medengine_pdac.segmenter import BUNDLED
from medengine_pdac.synthetic import generate


@pytest.fixture(scope="module")
def run(model, abdomen):
    engine, phases = medengine.Engine(threads=1), {"venous": abdomen.venous, "arterial": abdomen.arterial}
    return lambda **values: engine.run("pdac", **{"model": model, **phases, **values})


@pytest.fixture(scope="module")
def result(run):
    return run()


def codes(result):
    return {flag.code for flag in result.flags}


def test_the_demo_shows_both_phases_and_the_disagreement(tmp_path, open_page):
    result = medengine.run("pdac", out=tmp_path / "out", threads=1)
    assert result.measurements["positive"]
    assert result.status == "ok"
    assert {"mask.nii.gz", "tumour_probability.nii.gz", "duct.csv"} <= {
        f.name for f in result.folder.iterdir()
    }
    page = open_page(result.folder / "report.html")
    assert page.locator(".note.synthetic").count() == 1
    captions = page.locator("figcaption").all_text_contents()
    assert {"axial: venous", "axial: arterial, aligned", "axial: where the members disagree"} <= set(captions)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize("folder", [None, BUNDLED])
def test_the_demo_model_gives_no_scan_a_verdict(run, folder):
    with pytest.raises(UsageError, match="medengine train plugin=pdac"):
        run(model=folder)


def test_a_tumour_is_found_and_measured(result, abdomen):
    (truth,), (lesion,) = ops.components(abdomen.labels.select("tumour")), result.measurements["lesions"]
    assert result.measurements["case_score"] > 0.5
    assert [finding.code for finding in result.findings] == ["tumour"]
    assert lesion["point_mm"] == pytest.approx(truth.point_mm, abs=3)
    assert lesion["max_diameter_mm"] == pytest.approx(truth.max_diameter_mm, abs=5)
    assert result.measurements["volume_ml"] == pytest.approx(
        (abdomen.labels.array > 0).sum() * 0.008, rel=0.1
    )
    assert learning.dice(result.images["mask"].array == 3, abdomen.labels.array == 3) > 0.7


def test_a_healthy_case_is_negative(run):
    healthy = generate(2, tumour=False)
    result = run(venous=healthy.venous, arterial=healthy.arterial)
    assert (result.measurements["positive"], result.measurements["lesions"], result.findings) == (
        False,
        [],
        [],
    )
    assert result.measurements["case_score"] < 0.5


def test_the_outputs_lie_on_the_venous_grid_however_it_is_stored(run, result, abdomen):
    venous = turned(abdomen.venous, (2, 0, 1), (-1, 1, -1))
    other = run(venous=venous)
    assert all(image.grid.matches(venous.grid) for image in other.images.values())
    assert np.mean(other.images["mask"].upright().array != result.images["mask"].array) < 1e-3


def test_one_dicom_study_holds_both_phases(run, result, abdomen, tmp_path):
    series = slices(abdomen.arterial, 2, SeriesDescription="Arterial")
    study = folder_of(series + slices(abdomen.venous, 3, SeriesDescription="Portal venous"), tmp_path)
    found = run(venous=None, arterial=None, input=study)
    assert found.measurements["volume_ml"] == pytest.approx(result.measurements["volume_ml"], rel=1e-3)


def test_wrong_phases_are_refused(run, abdomen):
    away = Image(abdomen.arterial.array, Grid.upright(abdomen.arterial.grid.shape, 2.0, (0, 0, 500)))
    strangers = {
        key: replace(getattr(abdomen, key), source=Source(patient_id=key)) for key in ("venous", "arterial")
    }
    for error, message, values in [
        (InputError, "another patient ID", strangers),
        (UsageError, "needs arterial=", {"arterial": None}),
        (UsageError, "needs venous=", {"venous": None}),
        (InputError, "z 500 to .* does not overlap", {"arterial": away}),
        (InputError, "the same scan", {"arterial": abdomen.venous}),
        (InputError, "look swapped", {"venous": abdomen.arterial, "arterial": abdomen.venous}),
    ]:
        with pytest.raises(error, match=message):
            run(**values)


def test_a_pancreas_that_leaves_a_phase_has_no_volume_and_is_not_cleared(run):
    healthy = generate(2, tumour=False)
    result = run(
        venous=healthy.venous, arterial=healthy.arterial[:, :, :58], **{"segmentation.variant": "early"}
    )
    assert "pancreas_cut" in codes(result)
    assert result.measurements["volume_ml"] is None
    assert result.measurements["positive"] is None


def test_a_network_that_never_found_a_tumour_is_flagged(run, model, tmp_path):
    card = json.loads((model / "card.json").read_bytes())
    card["scores"]["validation"]["single"]["tumour"] = 0.0
    (shutil.copytree(model, tmp_path / "blind") / "card.json").write_text(json.dumps(card))
    single = {"arterial": None, "segmentation.variant": "single"}
    assert codes(run(model=tmp_path / "blind", **single)) - codes(run(**single)) == {"blind_network"}


def test_a_scan_without_a_pancreas_fails(run, abdomen):
    fat = replace(abdomen.venous, array=np.minimum(abdomen.venous.array, -70))
    result = run(venous=fat, arterial=None, **{"segmentation.variant": "single"})
    assert (result.status, codes(result), result.measurements) == ("failed", {"no_pancreas"}, {})


def test_another_segmentation_with_its_own_numbers_fits_in(abdomen):
    class Truth(Segmenter):
        name, labels = "truth", ("pancreas", "tumour")

        def segment(self, images):
            array = np.array([0, 7, 7, 1], np.uint8)[abdomen.labels.array]
            return Segmentation(Labels(array, abdomen.labels.grid, {"tumour": 1, "pancreas": 7}))

    class Plugin:
        @hookimpl
        def medengine_segmentation(self):
            return [Truth]

    result = medengine.Engine(plugins=[Plugin()]).run("pdac", venous=abdomen.venous, segmentation="truth")
    np.testing.assert_array_equal(result.images["mask"].array == 3, abdomen.labels.array == 3)
    assert result.measurements["lesions"][0]["volume_ml"] == pytest.approx(
        (abdomen.labels.array == 3).sum() * 0.008
    )
    assert {"measurements.case_score", "measurements.duct.max_diameter_mm"} <= result.missing.keys()


def test_radiomics_fits_in(run, result):
    pytest.importorskip("radiomics")
    values = run(measurement="radiomics", **{"measurement.features": "shape"}).measurements
    assert values["lesions"] == result.measurements["lesions"]
    assert 0 < values["tumour"]["least_axis_length_mm"] < values["lesions"][0]["max_diameter_mm"]


@pytest.mark.parametrize("case", ["HCC_005_b", "HCC_007_b", "HCC_011"])
def test_real_phases_are_told_apart(data, run, case):
    venous, arterial = (data / "pancreas" / case / f"{phase}.nii.gz" for phase in ("venous", "arterial"))
    with pytest.raises(InputError, match="look swapped"):
        run(venous=arterial, arterial=venous, **{"registration.voxel_mm": 3})
