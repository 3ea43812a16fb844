"""The work-up on a generated CT with its true labels, so that no network stands between cause and effect."""

import datetime
import json
from dataclasses import replace
from importlib import resources

import jsonschema
import numpy as np
import pytest

import medengine
from medengine import Image, InputError, OutputError, Source, curves, testing
from medengine.settings import flatten
from medengine_aorta.phantoms import make_phantom
from medengine_aorta.sweep import Sweep
from medengine_aorta.synthetic import generate_chest

SCHEMA = json.loads((resources.files("medengine") / "result.schema.json").read_text())
PHANTOM = make_phantom("normal", 4, root=True, branches=True)


def run(**values):
    result = medengine.run("aorta", **values)
    content = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    jsonschema.validate(content, SCHEMA)
    values = flatten({key: content[key] for key in ("measurements", "landmarks")})
    assert {key for key, value in values.items() if value is None} == content["missing"].keys()
    return result


def at(s_mm):
    return curves.points_at(PHANTOM.trunk.points_mm, s_mm)


def codes(entries):
    return [entry.code for entry in entries]


def grown(by_mm, around_mm):
    bump = by_mm * np.exp(-0.5 * ((PHANTOM.trunk.s_mm - around_mm) / 20) ** 2)
    trunk = replace(
        PHANTOM.trunk, long_mm=PHANTOM.trunk.long_mm + bump, short_mm=PHANTOM.trunk.short_mm + bump
    )
    return replace(PHANTOM, trunk=trunk).mask(1.5)


@pytest.fixture(scope="module")
def chest():
    return generate_chest(4, PHANTOM, contrast=False)


@pytest.fixture(scope="module")
def baseline(chest, tmp_path_factory):
    return run(input=chest.ct, mask=chest.labels, out=tmp_path_factory.mktemp("r") / "first")


def test_the_result_stops_at_the_diaphragm(baseline, chest):
    assert (baseline.status, baseline.findings) == ("ok", [])
    hiatus = baseline.landmarks["hiatus"]["point_mm"][2]
    lung_areas = (chest.ct.array[:, 15:-15, 20:-20] < -600).sum(axis=(1, 2)) - (
        chest.ct.array[0, 15:-15, 20:-20] < -600
    ).sum()
    level = round(chest.ct.grid.to_index((0, 0, hiatus))[0])
    assert lung_areas[level] / lung_areas.max() == pytest.approx(0.15, abs=0.05)
    mask = baseline.images["mask"]
    assert mask.grid[mask.nonzero_box()].bounds_mm[0, 2] == pytest.approx(hiatus - 5, abs=5)


def test_size_indexes(chest, baseline):
    assert "height_cm=" in baseline.missing["measurements.indexes.height_index_cm_m"]
    ct = replace(chest.ct, source=Source(height_m=1.8, weight_kg=60))
    values = run(input=ct, mask=chest.labels, weight_kg=80).measurements
    widest_cm = values["segments"]["ascending"]["max_diameter_mm"] / 10
    assert values["indexes"]["body_surface_area_m2"] == 2.0
    assert values["indexes"]["size_index_cm_m2"] == pytest.approx(widest_cm / 2, abs=0.001)
    assert values["indexes"]["height_index_cm_m"] == pytest.approx(widest_cm / 1.8, abs=0.001)


def test_calcium_counts_a_plaque_and_not_the_spine(chest, baseline):
    assert (baseline.measurements["contrast"], baseline.measurements["calcium_volume_mm3"]) == (False, 0)
    world = chest.ct.grid.to_world(np.moveaxis(np.indices(chest.ct.grid.shape), 0, -1))
    plaque = (np.linalg.norm(world - at(240) - (0, -13, 0), axis=-1) < 7) & (
        np.abs(PHANTOM.trunk.distance_mm(chest.ct.grid)) < 1.2
    )
    values = run(
        input=replace(chest.ct, array=np.where(plaque, 600, chest.ct.array)), mask=chest.labels
    ).measurements
    assert values["segments"]["descending"]["calcium_volume_mm3"] == pytest.approx(
        plaque.sum() * 1.5**3, rel=0.05
    )
    assert values["segments"]["ascending"]["calcium_volume_mm3"] == 0


def test_contrast_hides_calcium(chest):
    ct = replace(chest.ct, array=np.where(chest.labels.array > 0, 300, chest.ct.array))
    values = run(input=ct, mask=chest.labels).measurements
    assert (values["contrast"], values["calcium_volume_mm3"]) == (True, None)


def test_a_mask_that_does_not_fit_its_ct_is_withheld(chest):
    affine = chest.labels.grid.affine.copy()
    affine[0, 3] += 18
    result = run(
        input=chest.ct, mask=replace(chest.labels, grid=medengine.Grid(chest.labels.grid.shape, affine))
    )
    assert "leak" in codes(result.flags)
    assert result.measurements["max_diameter_mm"] is None


@pytest.mark.parametrize(("lowest_mm", "lost"), [(-20, ["ascending", "descending"]), (-62, ["descending"])])
def test_a_scan_that_is_cut_short(chest, lowest_mm, lost):
    box = (slice(round(chest.ct.grid.to_index((0, 0, lowest_mm))[0]), None), slice(None), slice(None))
    result = run(input=chest.ct[box], mask=chest.labels[box])
    assert result.status == "review"
    assert [
        name for name, one in result.measurements["segments"].items() if one["max_diameter_mm"] is None
    ] == lost


def test_without_the_lung_bases_the_dome_is_the_end(chest):
    box = (slice(round(chest.ct.grid.to_index((0, 0, -105))[0]), None), slice(None), slice(None))
    hiatus = run(input=chest.ct[box], mask=chest.labels[box]).landmarks["hiatus"]
    assert "dome" in hiatus["method"]
    assert hiatus["point_mm"][2] == pytest.approx(-78, abs=12)


def test_the_ratio_finds_an_aneurysm_below_the_thresholds():
    result = run(mask=grown(15, 300))
    assert result.measurements["max_diameter_mm"] < 45
    assert [(one.code, one.where) for one in result.findings] == [("aneurysm", "descending")]
    assert "times the adjacent" in result.findings[0].message


def test_a_coarctation_makes_no_aneurysm_of_its_neighbours():
    assert run(mask=make_phantom("coarctation", 1).mask(1.5)).findings == []


def test_the_saved_mask_gives_the_same_result_and_is_never_overwritten(chest, baseline):
    saved = baseline.folder / "mask.nii.gz"
    again = run(input=chest.ct, mask=saved)
    assert again.status == "ok"
    for name, position in baseline.measurements["positions"].items():
        if position:
            assert again.measurements["positions"][name]["s_mm"] == pytest.approx(position["s_mm"], abs=2)
            assert again.measurements["positions"][name]["max_diameter_mm"] == pytest.approx(
                position["max_diameter_mm"], abs=0.4
            )
    with pytest.raises(OutputError, match="input"):
        run(input=chest.ct, mask=saved, out=baseline.folder)


def moved(baseline, path, **points):
    """The result's landmarks as Slicer would save them in RAS, with some moved or added."""
    content = json.loads((baseline.folder / "landmarks.mrk.json").read_text())
    node = content["markups"][0]
    known = {point["label"]: point for point in node["controlPoints"]}
    for label, point in points.items():
        known.setdefault(label, {"label": label})["position"] = list(point)
    node["controlPoints"] = [
        one | {"position": np.multiply(one["position"], (-1, -1, 1)).tolist()} for one in known.values()
    ]
    node["coordinateSystem"] = "RAS"
    path.write_text(json.dumps(content))
    return path


def test_moved_landmarks_move_the_positions(chest, baseline, tmp_path):
    file = moved(baseline, tmp_path / "l.mrk.json", brachiocephalic=at(90), hiatus=at(300), Celiac=at(330))
    result = run(input=chest.ct, mask=chest.labels, landmarks=file)
    for name, s_mm in {"proximal_arch": 90, "diaphragm": 300, "abdominal": 330}.items():
        assert result.measurements["positions"][name]["point_mm"] == pytest.approx(at(s_mm), abs=1.2)
    assert [result.landmarks[name]["method"] for name in ("valve", "hiatus")] == [
        "start of the mask",
        "given",
    ]


@pytest.mark.parametrize(
    ("points", "cause"),
    [({"valve": at(200)}, "lies past"), ({"hiatus": (400, 0, 0)}, "outside"), ({"F-1": at(9)}, "named")],
)
def test_impossible_landmarks_are_refused(chest, baseline, tmp_path, points, cause):
    with pytest.raises(InputError, match=f"l.mrk.json.*{cause}"):
        run(mask=chest.labels, landmarks=moved(baseline, tmp_path / "l.mrk.json", **points))


@pytest.mark.parametrize(
    ("by_mm", "date", "code"),
    [(0, "2021-03-01", None), (3, "2021-03-01", "growth"), (6.5, "2022-03-01", "rapid_growth")],
)
def test_growth(baseline, by_mm, date, code):
    middle = baseline.measurements["positions"]["mid_ascending"]["s_mm"] + 1
    result = run(
        mask=grown(by_mm, middle),
        prior=baseline.folder,
        date=date,
        prior_date="2020-03-01",
        thresholds={"ascending_dilated_mm": 45},
    )
    growth = result.measurements["growth"]
    assert growth["positions"]["mid_ascending"]["change_mm"] == pytest.approx(by_mm, abs=0.4)
    assert growth["positions"]["mid_ascending"]["mm_per_year"] == pytest.approx(
        by_mm / (int(date[:4]) - 2020), abs=0.4
    )
    assert growth["positions"]["mid_descending"]["within_noise"]
    assert codes(result.findings) == ([code] if code else [])


def test_a_headers_date_gives_the_interval_and_is_not_stored(chest):
    def scan(patient, *day):
        return replace(chest.ct, source=Source(patient_id=patient, date=datetime.date(*day)))

    first = run(input=scan("A17", 2019, 5, 1), mask=chest.labels)
    text = json.dumps(first.to_dict())
    assert not any(secret in text for secret in ("A17", "2019-", str(datetime.date(2019, 5, 1).toordinal())))
    later = run(input=scan("A17", 2021, 5, 1), mask=chest.labels, prior=first)
    assert later.measurements["growth"]["interval_years"] == pytest.approx(2, abs=0.01)
    stranger = run(input=scan("B18", 2021, 5, 1), mask=chest.labels, prior=first)
    assert (codes(stranger.flags), stranger.measurements["growth"]["interval_years"]) == (
        ["prior_patient"],
        None,
    )
    with pytest.raises(InputError, match="later"):
        run(input=scan("A17", 2018, 5, 1), mask=chest.labels, prior=first)


def test_an_unsure_edge_asks_for_review(chest):
    world = chest.labels.grid.to_world(np.moveaxis(np.indices(chest.labels.grid.shape), 0, -1))
    width = np.where(np.linalg.norm(world - at(250), axis=-1) < 30, 5, 0.6)
    probability = 1 / (1 + np.exp(PHANTOM.trunk.distance_mm(chest.labels.grid) / width))

    class Vague(medengine.Segmenter):
        name, labels = "vague", ("aorta",)

        def segment(self, images):
            return medengine.Segmentation(chest.labels, {"aorta": Image(probability, chest.labels.grid)})

    class Plugin:
        medengine_segmentation = staticmethod(medengine.hookimpl(lambda: [Vague]))

    (flag,) = medengine.Engine(plugins=[Plugin]).run("aorta", input=chest.ct, segmentation="vague").flags
    assert flag.code == "unsure"
    assert "descending" in flag.message


def test_third_party_methods_swap_in_by_name():
    chest = generate_chest(0)
    result = run(input=chest.ct, segmentation="threshold", measurement="volume")
    assert [method["name"] for method in result.provenance["methods"].values()] == ["threshold", "volume"]
    assert "medengine-example" in result.provenance["versions"]
    assert result.measurements["volume"]["aorta_ml"] == pytest.approx(
        result.images["mask"].array.sum() * 1.5**3 / 1000
    )
    middle = result.measurements["positions"]["mid_descending"]
    assert middle["max_diameter_mm"] == pytest.approx(
        chest.phantom.true_diameter_mm(middle["point_mm"]), abs=1.5
    )


def test_the_sweep_keeps_the_measurement_contract():
    assert np.median(testing.check_measurer(Sweep).profile.max_diameter_mm) == pytest.approx(24, abs=0.3)


def test_a_gap_just_past_the_hiatus_that_costs_sections_asks_for_review(chest, baseline):
    hiatus = np.array(baseline.landmarks["hiatus"]["point_mm"])
    level = round(chest.labels.grid.to_index(hiatus)[0])
    array = chest.labels.array.copy()
    array[level - 9 : level - 5] = 0
    result = run(input=chest.ct, mask=replace(chest.labels, array=array))
    assert result.measurements["positions"]["diaphragm"] is None
    assert codes(result.flags) == ["broken"]
