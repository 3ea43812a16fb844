"""The whole job, network included: on the demo, and on real scans whose labels are model-labelled."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import medengine
from medengine import Grid, Image, io, ops, testing
from medengine_aorta.pipeline import STRUCTURES

TEST_SPLIT = ["lidc_0004", "lidc_0063", "nsclc_rg_r01_001"]


@pytest.fixture(scope="module")
def engine():
    return medengine.Engine()


def middles(result):
    return [
        result.measurements["positions"][name]["max_diameter_mm"]
        for name in ("mid_ascending", "mid_descending")
    ]


def test_the_demo_finds_its_aneurysm(engine):
    result = testing.check_pipeline("aorta", engine)
    assert (result.status, result.provenance["synthetic"]) == ("ok", True)
    assert [(one.code, one.where) for one in result.findings] == [("aneurysm", "ascending")]
    assert result.summary["longest, mm"] == pytest.approx(result.summary["true, mm"], abs=1.5)


@pytest.mark.parametrize("kind", ["noise", "head", "air"])
def test_a_scan_without_a_chest_fails(engine, kind):
    grid = Grid.covering((-110, -110, -110), (110, 110, 110), 2.5)
    radius = np.linalg.norm(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)), axis=-1)
    hu = {
        "noise": np.random.default_rng(0).integers(-1000, 1000, grid.shape),
        "head": np.select([radius < 15, radius < 80, radius < 87], [-1000, 35, 900], -1000),
        "air": np.where(radius < 6, 50, -1000),
    }[kind]
    result = engine.run("aorta", input=Image(hu.astype(np.int16), grid))
    assert (result.status, result.measurements) == ("failed", {})


@pytest.mark.parametrize(
    ("scan", "case"), [*[(f"{case}/ct", case) for case in TEST_SPLIT], ("whole/lidc_0063", "lidc_0063")]
)
def test_the_test_split(engine, data, scan, case):
    found = engine.run("aorta", input=data / "aorta" / f"{scan}.nii.gz")
    truth = engine.run(
        "aorta", input=data / "aorta" / case / "ct.nii.gz", mask=data / "aorta" / case / "labels.nii.gz"
    )
    assert found.status == truth.status == "ok", found.flags + truth.flags
    assert "aneurysm" not in [one.code for one in found.findings]
    drawn = truth.images["mask"]
    ours = ops.resample(found.images["mask"].select("aorta"), drawn.grid).array > 0.5
    assert 2 * (ours & (drawn.array > 0)).sum() / (ours.sum() + drawn.array.sum()) >= 0.96
    assert np.abs(np.subtract(middles(found), middles(truth))).mean() < 1


def test_a_whole_body_scan_stops_at_the_diaphragm(engine, data):
    result = engine.run("aorta", input=data / "aorta/whole/tcga_thca_a4ma.nii.gz")
    assert result.status == "ok"
    assert -1095 < result.landmarks["hiatus"]["point_mm"][2] < -1045


@pytest.mark.parametrize("scan", ["whole/lungfcp_0001.nii.gz", "tsds_s0009/ct.nii.gz"])
def test_part_of_an_aorta_is_never_ok(engine, data, scan):
    result = engine.run("aorta", input=data / "aorta" / scan)
    assert result.status != "ok"
    assert result.measurements.get("max_diameter_mm") is None


def test_a_mask_that_reaches_the_abdomen_has_no_diaphragm(engine, data):
    result = engine.run("aorta", mask=data / "aorta/masks/tsds_s0004.nii.gz")
    assert [flag.code for flag in result.flags] == ["no_diaphragm"]
    assert result.measurements["positions"]["diaphragm"] is None


def test_a_renoised_shifted_copy_shows_no_growth(engine, data):
    ct = io.read_image(data / "aorta/lidc_0023/ct.nii.gz")
    affine = ct.grid.affine.copy()
    affine[:3, 3] += (13.3, -7.1, 20.7)
    noise = np.random.default_rng(0).normal(0, 15, ct.grid.shape)
    copy = replace(ct, array=np.rint(ct.array + noise).astype(np.int16), grid=Grid(ct.grid.shape, affine))[
        1:, 1:, 1:
    ]
    growth = engine.run("aorta", input=copy, prior=ct).measurements["growth"]
    changes = [
        one["change_mm"] for group in ("positions", "segments") for one in growth[group].values() if one
    ]
    assert len(changes) >= 10
    assert np.abs(changes).max() < 0.5


@pytest.mark.parametrize("case", ["lidc_0005", "lidc_0314"])
def test_a_wide_aneurysm_in_a_tight_bend_is_not_taken_for_a_leak(engine, data, case, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from aorta_model import Scan, site_of, stress

    labels = io.read_labels(data / "aorta" / case / "labels.nii.gz", STRUCTURES)
    scan = Scan(io.read_image(data / "aorta" / case / "ct.nii.gz"), labels)
    wide = stress.stretched(scan, site_of(engine.run("aorta", mask=labels), "mid_ascending"), 80)
    result = engine.run("aorta", input=wide.ct, mask=wide.labels)
    assert (result.findings[0].code, result.findings[0].where) == ("aneurysm", "ascending")
    # Where the bulge merges with the arch its width is not defined, and a person must look.
    assert result.measurements["max_diameter_mm"] == pytest.approx(80, abs=2 if result.status == "ok" else 8)
