import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from medengine import Grid, Image, Labels, Runtime
from medengine_aorta.training import disease, protocols, sampling
from medengine_aorta.training.aneurysms import Bulge, draw_bulge
from medengine_aorta.training.losses import hybrid_focal_loss, soft_label_loss
from medengine_aorta.training.volumes import prepare_volume

RADIUS_MM, BLOOD_HU = 13, 300
SPACING = np.full(3, 2.0)
seeds = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def scan():
    """A straight, enhanced vessel along z, in lung."""
    grid = Grid.upright((90, 90, 90), 1.5)
    _, y, x = (np.indices(grid.shape) - 44.5) * 1.5
    share = np.clip((RADIUS_MM - np.hypot(y, x)) / 1.5 + 0.5, 0, 1)
    ct = Image(np.float32(-800 + share * (BLOOD_HU + 800)), grid)
    labels = Labels(np.uint8(share > 0.5), grid, {"aorta": 1})
    return sampling.Scan.of(prepare_volume(ct, labels, (1.5,) * 3, Runtime(threads=1)), torch.device("cpu"))


def whole(scan, seed=0):
    torch.manual_seed(seed)
    patch = sampling.whole(scan, SPACING)
    patch.random = np.random.default_rng(seed)
    return patch


def diameter_mm(share):
    return float(2 * np.sqrt(share.sum() * 4 / np.pi))


def test_the_soft_target_keeps_the_labels_diameter(scan):
    assert diameter_mm(whole(scan).target()[1, 30].numpy()) == pytest.approx(2 * RADIUS_MM, abs=0.3)


@pytest.mark.parametrize("knee_mm", [-7, 8])
@pytest.mark.parametrize("wanted_mm", [50, 90])
def test_a_made_aneurysm_has_its_size_in_scan_and_label_alike(scan, wanted_mm, knee_mm):
    at = len(scan.axis) // 2
    bulge = Bulge(scan.axis, at, wanted_mm / 2 - RADIUS_MM, 60, 4, np.zeros(3), 0, 0, knee_mm, 30)
    axes = [torch.linspace(-half, half, count) for half, count in ((1, 2), (63, 33), (63, 33))]
    points = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1) + torch.tensor(bulge.centre_mm).float()
    patch = scan.patch(bulge.source(points), (2, 64, 64), SPACING, None)
    drawn, seen = diameter_mm(patch.target()[1, 0].numpy()), diameter_mm((patch.hu[0] > -250).numpy())
    assert drawn == pytest.approx(wanted_mm, rel=0.05) and seen == pytest.approx(drawn, abs=0.7)


@given(seeds, st.booleans())
def test_stretching_never_folds_the_scan(scan, seed, large):
    random = np.random.default_rng(seed)
    bulge = draw_bulge(scan.axis, random, large=large)
    ray = torch.arange(0.5, 120)[:, None] * torch.tensor([0, 0.6, 0.8])
    centre = torch.tensor(scan.axis[bulge.at, :3]).float()
    assert ((bulge.source(centre + ray) - centre)[:, 1:].norm(dim=1).diff() > 0).all()


@given(seeds)
def test_every_sample_is_finite_and_its_classes_sum_to_one(scan, seed):
    patch = sampling.draw_patch(scan, (32, 32, 32), SPACING, np.random.default_rng(seed))
    target = patch.target()
    assert patch.hu.isfinite().all() and target.min() >= 0
    torch.testing.assert_close(target.sum(0), torch.ones(32, 32, 32))


@pytest.mark.parametrize("seed", range(4))
def test_masses_are_not_aorta_and_thrombus_calcium_and_sacs_are(scan, seed):
    before = whole(scan)
    aorta = before.target()[1]
    mass, clot, plate, sac = (whole(scan, seed) for _ in range(4))
    disease.mass(mass)
    assert torch.equal(mass.target()[1], aorta) and ((mass.hu > -100) & (aorta < 0.01)).sum() > 50
    disease.thrombus(clot)
    assert torch.equal(clot.target()[1], aorta) and ((clot.hu < 100) & (aorta > 0.99)).sum() > 20
    disease.calcium(plate)
    assert plate.target()[1][plate.hu > BLOOD_HU + 1].mean() > 0.8
    disease.sac(sac)
    assert sac.target()[1].sum() > aorta.sum() + 50 and sac.target()[1][sac.hu > 200].mean() > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_thick_slices_change_nothing_that_is_constant_along_z(scan, seed):
    patch = whole(scan, seed)
    protocols.thick_slices(patch)
    torch.testing.assert_close(patch.hu, whole(scan).hu, atol=1, rtol=0)


def test_the_default_loss_is_least_at_a_soft_target():
    target = torch.randn(2, 5, 4, 4, 4).softmax(1)
    logits = target.log().requires_grad_()
    soft_label_loss(logits, target, torch.ones(2, 4, dtype=torch.bool)).backward()
    assert logits.grad.abs().max() < 1e-6


def test_branches_that_the_labels_lack_are_not_penalised():
    found = torch.randn(1, 5, 4, 4, 4).softmax(1)
    target = torch.zeros_like(found)
    target[:, 0], target[:, 1] = 1 - found[:, 1], found[:, 1]
    for drawn, moves in (([True, False, False, False], False), ([True] * 4, True)):
        logits = found.log().requires_grad_()
        soft_label_loss(logits, target, torch.tensor([drawn])).backward()
        assert (logits.grad.abs().max() > 1e-6) == moves


def test_skipping_sure_background_hardly_changes_the_loss(monkeypatch):
    torch.manual_seed(0)
    target = torch.zeros(2, 5, 8, 8, 8)
    target[:, 0], target[0, :2, :2] = 1, 0.5
    logits = torch.randn_like(target) + 12 * target
    logits[1, 1, 0] = 14
    drawn = torch.ones(2, 4, dtype=torch.bool)
    quick = soft_label_loss(logits, target, drawn)
    monkeypatch.setattr("medengine_aorta.training.losses.SURE_LOGIT", torch.inf)
    assert 0 < soft_label_loss(logits, target, drawn) - quick < 1e-3


def test_hybrid_focal_loss_by_hand():
    found, target = torch.tensor([0.8, 0.4]), torch.tensor([1.0, 0.0])
    logits, classes = (torch.stack([1 - part, part]).view(1, 2, 1, 1, 2) for part in (found, target))
    errors = 0.7 * 0.2 + 0.3 * 0.4
    expected = (errors / (0.8 + errors + 1)) ** 0.75 - (0.2**2 * np.log(0.8) + 0.4**2 * np.log(0.6)) / 2
    assert hybrid_focal_loss(logits.log(), classes).item() == pytest.approx(expected, rel=1e-5)
