import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medengine import Grid, Image, report

normals = st.tuples(*[st.floats(-1, 1)] * 3).filter(lambda normal: np.linalg.norm(normal) > 0.1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("normal", "letters"),
    [((0, 0, 1), "R L A P"), ((0, 1, 0), "R L S I"), ((1, 0, 0), "A P S I"), ((0, 0.6, 0.8), "R L AS PI")],
)
def test_planes_are_seen_as_radiologists_see_them(normal, letters, sign):
    view = report.View(np.zeros(3), report.upright_axes(np.multiply(normal, sign)), (10, 10))
    assert view.letters == letters.split()


@given(normals)
def test_a_drawing_lies_on_its_pixels(normal):
    axes = report.upright_axes(normal)
    np.testing.assert_allclose(axes @ axes.T, np.eye(2), atol=1e-9)
    np.testing.assert_allclose(axes @ normal, 0, atol=1e-9)
    grid, view = Grid.upright((30, 30, 30), 1), report.View(np.full(3, 15.0), axes, (20, 30))
    spot = view.centre_mm + np.array((4, -6)) @ axes
    apart = np.linalg.norm(grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) - spot, axis=-1)
    pixels = view.sample(Image(np.maximum(3 - apart, 0), grid), 40)
    middle = (np.indices(pixels.shape) + 0.5).reshape(2, -1) @ pixels.ravel() / pixels.sum()
    np.testing.assert_allclose(middle[::-1] / 2 - (10, 15), view.flat(spot), atol=0.1)


def test_a_line_breaks_at_a_gap():
    line = report.Axes((0, 4), (0, 10), 40, 100).line(range(5), [1, 2, np.nan, 4, 5], "a")
    assert line == '<path class="a" d="M0.0 90.0L10.0 80.0M30.0 60.0L40.0 50.0"/>'
