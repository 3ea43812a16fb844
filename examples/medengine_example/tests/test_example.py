import math

import pytest
from medengine_example import Centroid, Threshold, Volume

from medengine import testing


def test_threshold_draws_the_vessel():
    ct, truth = testing.vessel(diameter_mm=26)
    labels = testing.check_segmenter(Threshold, {"ct": ct}).labels
    volumes = [image.array.sum() * image.grid.voxel_volume_mm3 for image in (labels, truth)]
    assert volumes[0] == pytest.approx(volumes[1], rel=0.08)


def test_centroid_finds_a_shift():
    testing.check_registrar(Centroid, tolerance_mm=0.5)


def test_volume_is_in_millilitres():
    assert testing.check_measurer(Volume).values["vessel_ml"] == pytest.approx(
        math.pi * 1.2**2 * 9.36, rel=0.02
    )


def test_the_artery_pipeline_measures_a_known_vessel():
    result = testing.check_pipeline("artery", input=testing.vessel(diameter_mm=26)[0])
    assert result.measurements["diameter_mm"] == pytest.approx(26, abs=0.7)
    assert not result.findings
