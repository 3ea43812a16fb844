import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

import medengine
from io_samples import folder_of, slices, turned
from medengine import Grid, Image, InputError, Labels, UsageError, io, learning, ops
from medengine_prostate.names import CLASSES
from medengine_prostate.preprocessing import as_labels
from medengine_prostate.segmenters import BUNDLED
from medengine_prostate.synthetic import LESION_ADC, generate_study


def codes(result):
    return [flag.code for flag in result.flags]


def quick(engine, study, **changes):
    """Without the gland networks and registration."""
    return engine.run(
        "prostate", **{**study.images, "gland": study.glands["t2"], "align": "headers"} | changes
    )


@pytest.fixture(scope="module")
def still():
    return generate_study(2004, lesions=(1, 1), moving=False)


def test_the_demo_finds_its_lesions():
    result = medengine.run("prostate", threads=1)
    assert result.status == "ok" and result.provenance["synthetic"]
    found, true = result.summary["value"], result.summary["true"]
    assert found[0] == pytest.approx(true[0], rel=0.15)
    assert true[3:] == [2, 1] and found[3] >= 2
    assert result.measurements["case_score"] > 0.9


@pytest.mark.parametrize("key", [None, "model", "lesion_segmentation.model"])
def test_the_demo_model_refuses_any_other_scan(key, study, model, tmp_path):
    given = {"gland_segmentation.model": model} if key == "lesion_segmentation.model" else {}
    given |= {key: shutil.copytree(BUNDLED, tmp_path / "copy")} if key else {}
    with pytest.raises(UsageError, match="medengine train plugin=prostate"):
        medengine.run("prostate", **study.images, **given, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_gland_and_every_lesion_are_measured(result, study):
    values, gland = result.measurements, study.glands["t2"]
    assert result.status == "ok"
    assert values["volume_ml"] == pytest.approx(
        gland.array.sum() * gland.grid.voxel_volume_mm3 / 1000, rel=0.1
    )
    assert values["psa_density_ng_ml2"] == pytest.approx(6 / values["volume_ml"])
    assert len(values["lesions"]) == len(result.findings) <= 4
    assert values["classes"]["aggressive"]["lesions"] == 2
    for true in ops.components(study.grades):
        found = min(values["lesions"], key=lambda one: np.linalg.norm(one["point_mm"] - true.point_mm))
        grade = int(true.values(study.grades).max())
        assert np.linalg.norm(found["point_mm"] - true.point_mm) < 3
        assert found["class"] == CLASSES[grade > 1]
        assert found["max_diameter_mm"] == pytest.approx(true.max_diameter_mm, abs=4)
        assert LESION_ADC[grade][0] < found["mean_adc_um2_s"] < LESION_ADC[grade][1] + 300
        assert found["side"] in ("midline", "left" if true.point_mm[0] > 0 else "right")
    assert values["case_score"] == max(
        one["score"] for one in values["lesions"] if one["class"] == "aggressive"
    )


def test_the_maps_lie_on_the_grid_of_t2(result, study):
    for name in ("mask", *CLASSES, "detection_map"):
        assert io.read_image(result.folder / f"{name}.nii.gz").grid.matches(study.images["t2"].grid)
    detection = io.read_image(result.folder / "detection_map.nii.gz")
    levels = [len(np.unique(piece.values(detection))) for piece in ops.components(detection)]
    assert levels == [1] * len(result.measurements["lesions"])


def test_picai_eval_reads_the_detection_map(result, study):
    picai_eval = pytest.importorskip("picai_eval")
    metrics = picai_eval.evaluate(
        [result.folder / "detection_map.nii.gz"], [np.int32(study.grades.array > 1)]
    )
    assert metrics.AP == 1
    assert metrics.case_pred[0] == pytest.approx(result.measurements["case_score"])


def test_the_report_shows_each_slice_in_each_sequence(result, open_page):
    page = open_page(result.folder / "report.html")
    count = int(result.images["mask"].array.any(axis=(1, 2)).sum())
    assert (
        page.locator(".slices img:visible").count()
        == page.locator("[data-view=heat]:visible").count()
        == count
    )
    page.check("#view-adc")
    assert (
        page.locator(".slices img:visible").count()
        == page.locator("[data-view=adc]:visible").count()
        == count
    )
    assert "lesion 3" in page.inner_text(".slices")


def test_axis_order_and_adc_units_change_nothing(engine, study, result):
    images = {name: turned(image, (2, 0, 1), (-1, 1, -1)) for name, image in study.images.items()}
    images["adc"] = Image(images["adc"].array * np.float32(1e-6), images["adc"].grid)
    other = engine.run("prostate", **images)
    assert other.images["mask"].grid.matches(images["t2"].grid)
    assert other.measurements["volume_ml"] == pytest.approx(result.measurements["volume_ml"], rel=0.01)
    for one, same in zip(other.measurements["lesions"], result.measurements["lesions"], strict=True):
        assert one["mean_adc_um2_s"] == pytest.approx(same["mean_adc_um2_s"], rel=0.03)
        np.testing.assert_allclose(one["point_mm"], same["point_mm"], atol=0.5)


def test_a_gland_far_from_the_middle_is_found(engine, study, result):
    t2 = study.images["t2"]
    more = round(70 / t2.grid.spacing_mm[1])
    array = np.pad(t2.array, ((0, 0), (0, more), (0, 0)), mode="edge")
    other = engine.run("prostate", t2=Image(array, Grid(array.shape, t2.grid.affine)))
    assert other.measurements["volume_ml"] == pytest.approx(result.measurements["volume_ml"], rel=0.05)


def test_one_dicom_study_is_enough(engine, still, tmp_path):
    titles = {"t2": "t2_tse_tra", "adc": "ep2d_diff_tra_ADC", "dwi": "ep2d_diff_tra_CALC_BVAL"}
    for number, (name, title) in enumerate(titles.items(), start=1):
        tags = {"Modality": "MR", "SOPClassUID": uid.MRImageStorage, "RescaleIntercept": 0}
        folder_of(slices(still.images[name], number, SeriesDescription=title, **tags), tmp_path / "study")
    result = quick(engine, still, t2=None, adc=None, dwi=None, input=tmp_path / "study", out=tmp_path / "out")
    assert result.measurements["case_score"] == pytest.approx(
        quick(engine, still).measurements["case_score"], 1e-3
    )
    assert "PATIENT-7" not in (tmp_path / "out" / "result.json").read_text()


def test_a_given_gland_is_kept_as_it_is(engine, study, result):
    again = quick(engine, study, gland=result.folder / "mask.nii.gz")
    np.testing.assert_array_equal(again.images["mask"].array > 0, result.images["mask"].array > 0)
    assert "gland_segmentation" not in again.provenance["methods"]


def test_without_diffusion_lesions_are_null_and_not_none_found(engine, still):
    result = quick(engine, still, adc=None, dwi=None)
    assert result.measurements["volume_ml"] > 10 and result.status == "review"
    assert result.measurements["lesions"] is result.measurements["case_score"] is None
    assert "lesion_segmentation.sequences=t2" in result.missing["measurements.lesions"]
    assert "detection_map" not in result.images


def test_a_part_that_diffusion_misses_is_not_called_healthy(engine):
    healthy = generate_study(2005, lesions=(0, 0), moving=False)
    assert quick(engine, healthy).measurements["case_score"] < 0.5
    result = quick(engine, healthy, **{name: healthy.images[name][:11, :, :] for name in ("adc", "dwi")})
    assert "partly_covered" in codes(result) and result.measurements["case_score"] is None
    assert np.isnan(result.images["aggressive"].array).any()


def test_a_cut_gland_has_no_volume(engine, still):
    result = quick(engine, still, t2=still.images["t2"][:11, :, :], psa=4)
    assert "gland_cut" in codes(result)
    assert result.measurements["volume_ml"] is result.measurements["psa_density_ng_ml2"] is None


def test_a_flagged_gland_is_not_registered_to(engine, study, result):
    assert result.measurements["alignment"]["adc"]["method"] != "headers"
    cut = quick(engine, study, t2=study.images["t2"][:12, :, :], align="auto")
    assert "gland_cut" in codes(cut)
    assert {one["method"] for one in cut.measurements["alignment"].values()} == {"headers"}


def test_wrong_inputs_are_refused(engine, still):
    t2, adc, dwi = still.images.values()
    far = Grid.upright(adc.grid.shape, adc.grid.spacing_mm, 500)
    sagittal = Grid.upright(t2.grid.shape[::-1], (0.6, 0.6, 3), -30)
    for changes, message in [
        ({"adc": dwi, "dwi": adc}, "swapped"),
        ({"dwi": adc}, "both adc and dwi"),
        ({"adc": replace(adc, grid=far)}, "does not overlap"),
        ({"dwi": replace(dwi, array=0 * dwi.array)}, "blank"),
        ({"t2": Image(t2.array.T, sagittal)}, "axial"),
    ]:
        with pytest.raises(InputError, match=message):
            quick(engine, still, **changes)
    with pytest.raises(UsageError, match=r"the model has adc\+dwi"):
        quick(engine, still, **{"lesion_segmentation.sequences": "t2+dwi"})
    with pytest.raises(UsageError, match="needs t2="):
        engine.run("prostate", adc=adc)


def test_noise_has_no_gland(engine, still, tmp_path):
    grid = still.images["t2"].grid
    noise = Image(np.random.default_rng(0).integers(0, 500, grid.shape, np.int16), grid)
    assert engine.run("prostate", t2=noise, out=tmp_path / "out").status == "failed"
    assert json.loads((tmp_path / "out" / "result.json").read_text())["measurements"] == {}


def test_other_methods_fit_the_slots(model, still):
    class Drawn(medengine.Segmenter):
        name, needs_images, labels = "drawn", ("t2",), ("gland",)

        def segment(self, images):
            return medengine.Segmentation(still.glands["t2"])

    class Graded(medengine.Segmenter):
        name, labels = "graded", ("aggressive",)

        def segment(self, images):
            return medengine.Segmentation(
                Labels(np.uint8(still.grades.array > 1), still.grades.grid, {"aggressive": 1})
            )

    class Counted(medengine.Measurer):
        name = "counted"

        def measure(self, segmentation, images):
            return medengine.Measurement({"images": len(images)})

    class Plugin:
        @medengine.hookimpl
        def medengine_segmentation(self):
            return [Drawn, Graded]

        @medengine.hookimpl
        def medengine_measurement(self):
            return [Counted]

    chosen = {"gland_segmentation": "drawn", "lesion_segmentation": "graded", "measurement": "counted"}
    result = medengine.Engine(plugins=[Plugin()]).run("prostate", **still.images, **chosen)
    values = result.measurements
    assert values["counted"] == {"images": 3} and values["alignment"]["adc"]["method"] == "headers"
    assert [(one["class"], one["score"]) for one in values["lesions"]] == [("aggressive", None)]
    assert values["case_score"] is values["classes"]["non_aggressive"] is None
    assert learning.dice(as_labels(result.images["mask"]).array, still.glands["t2"].array) == 1
