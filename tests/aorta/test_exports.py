import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from io_samples import AXIS_ORDERS, turned
from medengine import Grid, Image, io
from report_samples import chest, leaking, run


def markups(path):
    content = json.loads(path.read_text())
    assert content["@schema"].endswith("markups-schema-v1.0.3.json#")
    assert {node["coordinateSystem"] for node in content["markups"]} == {"LPS"}
    return {
        node["name"]: np.array([point["position"] for point in node["controlPoints"]])
        for node in content["markups"]
    }


def triangles(path):
    content = path.read_bytes()
    assert b"SPACE=LPS" in content[:80]
    assert len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")
    return np.frombuffer(content, [("n", "<f4", 3), ("corners", "<f4", (3, 3)), ("", "<u2")], offset=84)[
        "corners"
    ]


def test_markups_and_mesh_agree_with_the_result(tmp_path):
    values = run(tmp_path, mask=chest().labels, export="markups,mesh", report="none").measurements
    lines = markups(tmp_path / "callipers.mrk.json")
    assert len(lines) == 2 * (8 + 3)
    for name, position in list(values["positions"].items())[:8]:
        for kind, key in (("longest", "max_diameter_mm"), ("across", "perpendicular_diameter_mm")):
            start, end = lines[f"{name.replace('_', ' ')}, {kind}"]
            assert np.linalg.norm(end - start) == pytest.approx(position[key], abs=0.01)
            assert np.linalg.norm((start + end) / 2 - position["point_mm"]) < 4
    curve = markups(tmp_path / "centreline.mrk.json")["centreline"]
    assert np.linalg.norm(np.diff(curve, axis=0), axis=1).sum() == pytest.approx(values["length_mm"], abs=1.5)
    volume_ml = np.linalg.det(triangles(tmp_path / "aorta.stl").astype(float)).sum() / 6000
    assert volume_ml == pytest.approx(values["volume_ml"], rel=0.03)


def test_a_withheld_stretch_has_no_callipers_and_no_curve(tmp_path):
    result = run(tmp_path, mask=leaking(), export="markups", report="none")
    assert result.measurements["segments"]["descending"]["max_diameter_mm"] is None
    lines = markups(tmp_path / "callipers.mrk.json")
    assert "widest ascending, longest" in lines and "widest descending, longest" not in lines
    assert len(markups(tmp_path / "centreline.mrk.json")) > 1
    assert not (tmp_path / "aorta.stl").exists()


@settings(max_examples=8)
@given(st.sampled_from(AXIS_ORDERS))
def test_a_mesh_is_closed_faces_outwards_and_lies_on_its_mask(tmp_path_factory, order):
    grid, centre = Grid.upright((20, 24, 28), (1.5, 1.2, 1.0), (5, -40, 100)), (18.5, -26.2, 114.25)
    ball = np.linalg.norm(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre, axis=-1) < 10
    path = tmp_path_factory.mktemp("mesh") / "ball.stl"
    io.write_mesh(turned(Image(ball, grid), *order), path)
    corners = triangles(path)
    np.testing.assert_allclose(np.linalg.norm(corners - centre, axis=-1), 10, atol=1.5 / 2)
    np.testing.assert_allclose((corners.min(axis=(0, 1)) + corners.max(axis=(0, 1))) / 2, centre, atol=0.05)
    assert (np.linalg.det(corners - centre) > -1e-3).all()
    edges = Counter(
        frozenset([tuple(one[i]), tuple(one[i - 1])]) for one in corners.tolist() for i in range(3)
    )
    assert set(edges.values()) == {2}
