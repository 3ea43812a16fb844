"""The longest diameter against phantoms with exact answers, leaving out 10 mm at each end."""

import numpy as np
import pytest
from scipy.spatial import KDTree

import medengine
from medengine import io
from medengine_aorta.phantoms import KINDS, make_phantom

SPACINGS = [(1, 0.7, 0.7), 1.0, (2.5, 0.8, 0.8), 1.5, (3, 2, 2)]


def mean_error(mask, points, diameters, worst_mm):
    result = medengine.run("aorta", mask=mask)
    assert result.status == "ok", result.flags
    table = result.tables["profile"]
    nearest = KDTree(points).query(np.stack([table[f"{axis}_mm"] for axis in "xyz"], axis=1))[1]
    assert nearest[0] < 8 and nearest[-1] > len(points) - 9
    inner = (nearest >= 20) & (nearest < len(points) - 20)
    errors = np.abs(table["max_diameter_mm"] - diameters[nearest])[inner]
    assert errors.mean() <= 0.3
    assert errors.max() <= worst_mm
    assert table["max_diameter_mm"][inner].max() == pytest.approx(diameters[20:-20].max(), abs=0.5)
    return errors.mean()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_at_every_spacing(kind):
    means = []
    for number, spacing in enumerate(SPACINGS):
        phantom = make_phantom(kind, seed=500 + 10 * KINDS.index(kind) + number)
        mask = phantom.mask(spacing, (12, -9, 20) if kind == "oblique" else (0, 0, 0))
        means.append(mean_error(mask, phantom.trunk.points_mm, phantom.trunk.long_mm, 1.5))
    assert np.mean(means) <= 0.15


def test_the_reference_phantoms(data):
    means = []
    for folder in sorted((data / "phantoms").iterdir()):
        truth = {
            name: np.array(column, float) for name, column in io.read_table(folder / "truth.csv").items()
        }
        points = np.stack([truth[f"{axis}_mm"] for axis in "xyz"], axis=1)
        means.append(mean_error(folder / "mask.nii.gz", points, truth["max_diameter_mm"], 1.5))
    assert len(means) == 10
    assert np.mean(means) <= 0.15


@pytest.mark.parametrize(("kind", "peak_mm"), [("ascending-aneurysm", 65), ("descending-aneurysm", 90)])
def test_a_large_aneurysm_keeps_its_width(kind, peak_mm):
    phantom = make_phantom(kind, seed=3, peak_mm=peak_mm)
    result = medengine.run("aorta", mask=phantom.mask(1.5))
    assert result.status == "ok", result.flags
    assert result.measurements["max_diameter_mm"] == pytest.approx(peak_mm, abs=0.5)
    assert ("aneurysm", kind.partition("-")[0]) in [(one.code, one.where) for one in result.findings]


@pytest.mark.parametrize("seed", range(4))
def test_each_position_is_within_3_mm_of_its_place(seed):
    phantom = make_phantom("normal", seed, root=True, branches=True)
    at, end = phantom.s_mm, phantom.trunk.s_mm[-1]
    truth = {
        "sinuses": at["sinuses"],
        "sinotubular_junction": at["sinotubular_junction"],
        "mid_ascending": (at["sinotubular_junction"] + at["brachiocephalic"]) / 2,
        "proximal_arch": at["brachiocephalic"],
        "mid_arch": (at["left_carotid"] + at["left_subclavian"]) / 2,
        "proximal_descending": at["left_subclavian"] + 20,
        "mid_descending": (at["left_subclavian"] + end) / 2,
        "diaphragm": end,
    }
    result = medengine.run("aorta", mask=phantom.mask(SPACINGS[seed]))
    for name, s_mm in truth.items():
        point = result.measurements["positions"][name]["point_mm"]
        assert np.linalg.norm(point - medengine.curves.points_at(phantom.trunk.points_mm, s_mm)) < 3, name
    assert result.measurements["positions"]["abdominal"] is None
    assert "coeliac" in result.missing["measurements.positions.abdominal"]


def test_segment_sizes_add_up_to_the_phantoms():
    phantom = make_phantom("elliptic", seed=1)
    trunk, values = phantom.trunk, medengine.run("aorta", mask=phantom.mask(1.0)).measurements
    segments = values["segments"].values()
    assert sum(one["length_mm"] for one in segments) == pytest.approx(trunk.s_mm[-1], abs=4)
    volume_ml = np.pi / 4 * (trunk.long_mm * trunk.short_mm).sum() * 0.5 / 1000
    assert sum(one["volume_ml"] for one in segments) == pytest.approx(volume_ml, rel=0.015)
    chord = np.linalg.norm(trunk.points_mm[-1] - trunk.points_mm[0])
    assert values["tortuosity"] == pytest.approx(trunk.s_mm[-1] / chord, rel=0.02)
    middle = values["positions"]["mid_descending"]
    row = trunk.nearest(np.array(middle["point_mm"]))
    assert middle["perpendicular_diameter_mm"] == pytest.approx(trunk.short_mm[row], abs=0.3)


def test_the_funnel_of_a_labelled_branch_does_not_widen_the_arch():
    phantom = make_phantom("normal", seed=2, branches=True)
    labels = phantom.labels(phantom.mask(1.5).grid)
    branch = phantom.branches["brachiocephalic"]
    cone = np.interp(branch.s_mm, (5, 17), (24, 13))
    funnel = medengine.Tube(branch.points_mm, cone, cone).distance_mm(labels.grid) < 0
    below = labels.grid.to_world(np.argwhere(funnel))[:, 2] < branch.points_mm[34, 2]
    labels.array[tuple(np.argwhere(funnel)[below].T)] = 1
    result = medengine.run("aorta", mask=labels)
    table = result.tables["profile"]
    truth = phantom.true_diameter_mm(np.stack([table[f"{axis}_mm"] for axis in "xyz"], axis=1))
    assert result.status == "ok"
    assert (table["max_diameter_mm"] - truth).max() < 2.5
