"""Harmless damage changes nothing. Real damage is caught, and what it spoils is null."""

from dataclasses import replace

import numpy as np
import pytest

import medengine
from medengine import Labels, curves
from medengine_aorta.phantoms import make_phantom

PHANTOM = make_phantom("normal", seed=7, root=True)
MASK = PHANTOM.mask(1.5)
WORLD = MASK.grid.to_world(np.moveaxis(np.indices(MASK.grid.shape), 0, -1))


def at(s_mm):
    return curves.points_at(PHANTOM.trunk.points_mm, s_mm)


def ball(centre, radius):
    return np.linalg.norm(WORLD - centre, axis=-1) < radius


def run(add=False, remove=False, **settings):
    array = ((MASK.array > 0) | add) & ~np.asarray(remove)
    return medengine.run("aorta", mask=replace(MASK, array=array.astype(np.uint8)), **settings)


def level(s_mm):
    return round(MASK.grid.to_index(at(s_mm))[0])


def widest(result):
    return {name: one["max_diameter_mm"] for name, one in result.measurements["segments"].items()}


def position(result, name):
    return (result.measurements["positions"][name] or {}).get("max_diameter_mm")


@pytest.fixture(scope="module")
def clean():
    return run()


@pytest.mark.parametrize("damage", ["specks", "cavity", "pinholes", "twig"])
def test_harmless_damage_gives_the_same_diameters(clean, damage):
    random = np.random.default_rng(0)
    twig = np.any([ball(at(250) + np.array((x, 0, 0)), 3) for x in range(-45, 0, 2)], axis=0)
    result = run(
        **{
            "specks": {
                "add": (random.random(MASK.grid.shape) < 2e-4) | ball(at(250) - np.array((40, 40, 0)), 6)
            },
            "cavity": {"remove": ball(at(60), 7) | ball(at(260), 5)},
            "pinholes": {"remove": random.random(MASK.grid.shape) < 0.01},
            "twig": {"add": twig},
        }[damage]
    )
    assert result.status == "ok", result.flags
    assert widest(result) == pytest.approx(widest(clean), abs=0.5)
    assert position(result, "mid_descending") == pytest.approx(position(clean, "mid_descending"), abs=0.5)


def test_a_mask_cropped_to_its_bounding_box_is_whole(clean):
    box = MASK.nonzero_box()
    result = medengine.run("aorta", mask=MASK[box])
    assert result.status == "ok", result.flags
    assert widest(result) == pytest.approx(widest(clean), abs=0.1)


@pytest.mark.parametrize(
    ("s_mm", "radius", "segment"), [(260, 17, "descending"), (280, 40, "descending"), (55, 22, "ascending")]
)
def test_a_gap_nulls_its_segment_and_leaves_the_rest(clean, s_mm, radius, segment):
    near = np.abs(PHANTOM.trunk.s_mm[PHANTOM.trunk.nearest(WORLD[MASK.array > 0])] - s_mm) < radius / 2
    remove = np.zeros(MASK.grid.shape, bool)
    remove[MASK.array > 0] = near
    result = run(remove=remove)
    assert result.status == "review"
    assert any(flag.code == "broken" and segment in flag.message for flag in result.flags)
    assert result.measurements["max_diameter_mm"] is None
    assert "missing" in result.missing[f"measurements.segments.{segment}.max_diameter_mm"]
    other = "ascending" if segment == "descending" else "descending"
    assert widest(result)[other] == pytest.approx(widest(clean)[other], abs=0.5)


def test_without_the_top_of_the_arch_both_limbs_are_still_measured(clean):
    result = medengine.run("aorta", mask=MASK[: level(70), :, :])
    assert result.status == "review"
    assert set(widest(result).values()) == {None}
    for name in ("sinuses", "diaphragm"):
        assert position(result, name) == pytest.approx(position(clean, name), abs=0.5)
    assert result.measurements["positions"]["diaphragm"]["s_mm"] is None


def test_an_arch_cut_lengthwise_is_not_measured(clean):
    result = medengine.run("aorta", mask=MASK[: level(130), :, :])
    assert result.status == "review"
    assert widest(result)["arch"] is None


def test_without_the_valve_the_fallback_hides_nothing():
    phantom = make_phantom("ascending-aneurysm", seed=2, peak_mm=52)
    mask = phantom.mask(1.5)
    lowest = round(mask.grid.to_index(curves.points_at(phantom.trunk.points_mm, 25))[0])
    result = medengine.run("aorta", mask=mask[lowest:, :, :])
    assert "no_valve" in [flag.code for flag in result.flags]
    assert result.landmarks["valve"]["method"].startswith("fallback")
    assert [position(result, name) for name in ("sinuses", "sinotubular_junction", "mid_ascending")] == [
        None
    ] * 3
    assert widest(result)["ascending"] is None
    assert widest(result)["arch"] is not None
    assert "at least 5" in result.findings[0].message


def test_a_descending_aorta_cut_by_the_edge_is_incomplete(clean):
    result = medengine.run("aorta", mask=MASK[level(300) :, :, :])
    assert result.status == "review"
    assert widest(result)["descending"] is position(result, "diaphragm") is None
    assert widest(result)["ascending"] == pytest.approx(widest(clean)["ascending"], abs=0.1)


def test_a_descending_aorta_alone_is_never_taken_for_the_whole():
    result = run(remove=(WORLD[..., 1] < 20) | (WORLD[..., 2] > 0))
    assert result.status == "review"
    assert result.measurements["max_diameter_mm"] is position(result, "sinuses") is None
    assert np.isfinite(result.tables["profile"]["max_diameter_mm"]).sum() > 150


@pytest.mark.parametrize(
    ("s_mm", "offset", "radius"),
    [
        (250, (-22, 0, 0), 14),
        (60, (26, 0, 0), 15),
        (300, (0, -14, 0), 13),
        (50, (0, -36, 0), 28),
        (260, (-34, 0, 0), 30),
    ],
)
def test_a_leak_into_a_neighbour_is_caught_and_is_no_aneurysm(s_mm, offset, radius):
    result = run(add=ball(at(s_mm) + np.array(offset), radius))
    assert result.status == "review"
    assert not result.findings
    assert widest(result)["ascending" if s_mm < 100 else "descending"] is None


def test_a_sac_is_measured_once_the_user_has_looked():
    result = run(add=ball(at(250) + np.array((-22, 0, 0)), 14), trust_shape=True)
    assert widest(result)["descending"] == pytest.approx(PHANTOM.true_diameter_mm(at(250)) / 2 + 36, abs=2)
    assert result.findings[0].code == "aneurysm"


def test_a_large_stray_piece_asks_for_review(clean):
    result = run(add=ball(at(330) - np.array((20, 60, 0)), 15))
    assert result.status == "review"


@pytest.mark.parametrize(
    "array", [np.zeros((20, 20, 20)), np.ones((3, 3, 3)), np.pad(np.ones((1, 60, 60)), 4)]
)
def test_no_vessel_fails_without_numbers(array):
    result = medengine.run(
        "aorta", mask=Labels(array.astype(np.uint8), medengine.Grid.upright(array.shape, 1.5), {"aorta": 1})
    )
    assert (result.status, result.measurements, result.flags[0].code) == ("failed", {}, "no_aorta")


def test_a_far_piece_is_not_joined_to_the_valve(clean):
    way = curves.unit(at(0) - at(5)) * (0.3, 0, 1)
    rod = np.any([ball(at(0) + way * mm, 11) for mm in range(105, 150, 4)], axis=0)
    result = run(add=rod)
    assert [flag.code for flag in result.flags] == ["broken"]
    assert widest(result) == pytest.approx(widest(clean), abs=0.1)


def test_a_ball_is_no_aneurysm():
    result = run(add=ball(at(250), 30), remove=~ball(at(250), 30))
    assert result.status != "ok"
    assert not result.findings


def test_thick_slices_ask_for_review():
    result = medengine.run("aorta", mask=PHANTOM.mask((7, 1.5, 1.5)))
    assert "thick_slices" in [flag.code for flag in result.flags]
