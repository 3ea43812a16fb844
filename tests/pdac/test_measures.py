import numpy as np
import pytest

from medengine import Grid, Image, Labels, Missing, Runtime, Segmentation, Settings, Tube, curves
from medengine_pdac.duct import DuctSweep
from medengine_pdac.names import LABELS
from medengine_pdac.training import scores
from medengine_pdac.verdict import judge

GRID = Grid.upright((4, 8, 70), 1.0)


def with_rows(*lengths, value=3, names=LABELS):
    array = np.zeros(GRID.shape, np.uint8)
    array[3] = 1
    for row, length in enumerate(lengths):
        array[1, 2 * row, :length] = value
    return Labels(array, GRID, names)


@pytest.mark.parametrize(
    ("lengths", "tumours"), [((), 0), ((50,), 0), ((51,), 1), ((50, 50), 0), ((51, 60, 9), 2)]
)
def test_a_case_is_positive_if_one_piece_exceeds_50_voxels(lengths, tumours):
    verdict = judge(Segmentation(with_rows(*lengths)))
    assert (len(verdict.tumours), verdict.positive) == (tumours, tumours > 0)
    assert isinstance(verdict.score, Missing)


def test_the_score_is_the_level_that_51_connected_voxels_reach():
    probability = np.zeros(GRID.shape, np.float32)
    probability[1, 0] = np.linspace(0.8, 0.11, 70)
    probability[1, 4, :50] = 1
    assert judge(Segmentation(with_rows(), {"tumour": Image(probability, GRID)})).score == pytest.approx(0.3)


def duct_of(diameter_mm, spacing_mm):
    t = np.linspace(0, 1, 100)
    line = curves.evenly(np.stack([60 * t, 12 * np.sin(3 * t), 17 * t], axis=1))
    grid, width = Grid.covering((-9, -9, -9), (69, 22, 26), spacing_mm), np.full(len(line), diameter_mm)
    array = 2 * (Tube(line, width, width).distance_mm(grid) < 0).astype(np.uint8)
    found = Segmentation(Labels(array, grid, LABELS))
    return DuctSweep(Settings(), Runtime(threads=1)).measure(found, {}).values["duct"]


@pytest.mark.parametrize(("diameter_mm", "spacing_mm"), [(2, 1), (3, 1), (8, 1), (4, 2), (7, 2)])
def test_the_duct_has_its_diameter_down_to_two_voxels(diameter_mm, spacing_mm):
    duct = duct_of(diameter_mm, spacing_mm)
    assert duct["mean_diameter_mm"] == pytest.approx(diameter_mm, abs=0.3 * spacing_mm)
    assert duct["max_diameter_mm"] == pytest.approx(diameter_mm, abs=0.3 * spacing_mm)


def test_a_duct_of_one_voxel_is_not_given_a_diameter():
    assert isinstance(duct_of(2, 2)["max_diameter_mm"], Missing)


def test_the_papers_scores():
    pairs = [((60,), (60,)), ((30,), (60,)), ((0, 60), (60,)), ((), ()), ((60,), ())]
    rows = [scores.of_case(Segmentation(with_rows(*found)), with_rows(*truth)) for found, truth in pairs]
    assert scores.of_cohort(rows) == {
        "normal_pancreas": 1,
        "diseased_pancreas": 1,
        "duct": None,
        "tumour": pytest.approx((1 + 2 / 3 + 0) / 3),
        "misses": 1,
        "sensitivity": pytest.approx(2 / 3),
        "specificity": 0.5,
        "auroc": None,
    }


def test_an_untrained_class_is_not_scored_and_an_unlabelled_duct_counts_as_pancreas():
    untrained = scores.of_case(Segmentation(with_rows(60, value=1, names={"pancreas": 1})), with_rows(60))
    assert (untrained["pancreas_dice"], untrained["tumour_dice"], untrained["positive"]) == (1, None, None)
    assert scores.of_cohort([untrained])["misses"] is None
    unlabelled = scores.of_case(Segmentation(with_rows(60, value=2)), with_rows(60, value=1))
    assert (unlabelled["pancreas_dice"], unlabelled["duct_dice"]) == (1, None)
