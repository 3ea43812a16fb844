"""Disease painted into a sample: thrombus, calcium and sacs, which are aorta, and masses, which are not."""

import torch

from medengine_aorta.training.patch import Patch, within


def thrombus(patch: Patch) -> None:
    """A crescent or a ring of clot between the lumen and the wall."""
    random = patch.random
    if patch.aneurysm:
        centre, radius = patch.aneurysm
        centre, spread = centre + random.normal(0, 0.4 * radius, 3), radius * random.uniform(0.9, 1.8)
    elif found := patch.wall_point():
        centre, spread = found[0], random.uniform(10, 35)
    else:
        return
    nearness = torch.exp((patch.squared_mm(centre) / (-2 * spread**2)).clamp(min=-20))
    depth = (nearness * (1 + 0.12 * patch.lumps(16)) - 0.2) * random.uniform(5, 20 if patch.aneurysm else 10)
    lining = within(-patch.distance_mm - depth.clamp(max=10), 0.35) * within(0.3 - depth, 0.3)
    clot = patch.noise(random.uniform(2, 10)) + random.uniform(20, 65)
    outer = within(patch.distance_mm - 2.2, 0.3) * (1 - patch.branches.sum(0)).clamp(min=0)
    patch.hu = patch.hu.lerp(patch.hu.minimum(clot), lining * outer)


def calcium(patch: Patch) -> None:
    """From specks to plates 6 mm thick that ring the vessel. The label takes in their outer face."""
    random = patch.random
    cover = torch.sigmoid(5 * (patch.lumps(random.uniform(5, 26)) - random.uniform(-0.6, 1.3)))
    patch.distance_mm = patch.distance_mm - cover * random.choice([0, random.uniform(0, 2.5)])
    thickness = random.uniform(1, 6) * (0.6 if patch.aneurysm else 1)
    plate = cover * (within(patch.distance_mm) - within(patch.distance_mm + thickness))
    patch.hu = patch.hu.lerp(patch.hu.new_tensor(random.uniform(350, 1300)), plate)


def sac(patch: Patch) -> None:
    """A saccular aneurysm on a neck. Only contrast tells it from a mass, so plain scans get none."""
    if not patch.contrast or not (found := patch.wall_point()):
        return
    random, (point, normal) = patch.random, found
    radius = random.uniform(8, 24)
    centre = point + normal * radius * random.uniform(0, 0.7)
    ball = patch.squared_mm(centre, random.uniform(0.85, 1.2, 3)).sqrt() - radius + 0.4 * patch.lumps(14)
    blood = patch.hu[(patch.distance_mm < -2.5) & (ball < 12)]
    if not len(blood) or blood.median() < 110:
        return
    patch.hu = patch.hu.lerp(patch.hu.clamp(min=20), within(ball - random.uniform(0, 1.2)))
    fill = blood.median() + patch.noise(random.uniform(3, 14))
    patch.hu = patch.hu.lerp(fill, within(ball) * within(-patch.distance_mm - 4))
    patch.branches = patch.branches * within(-ball)
    patch.distance_mm = -torch.logaddexp(-patch.distance_mm, -ball)


def mass(patch: Patch) -> None:
    """A tumour, or a collapsed lung, that lies against the wall with no fat between."""
    if not (found := patch.wall_point()):
        return
    random, (point, normal) = patch.random, found
    collapse = random.random() < 0.35
    radius = random.uniform(22, 55) if collapse else random.uniform(9, 34)
    centre = point + normal * radius * random.uniform(0.05, 0.85)
    ball = patch.squared_mm(centre, random.uniform(0.75, 1.35, 3)).sqrt() - radius
    lumps = patch.lumps(random.uniform(10, 22))
    shape = within(ball + lumps * radius * random.choice([0, random.uniform(0.02, 0.15)]), 0.55)
    density = random.uniform(15, 110) if patch.contrast else patch.blood_hu + random.normal(-2, 12)
    tissue = density + lumps * random.uniform(0, 6) + patch.noise(random.uniform(3, 14))
    if collapse:
        shape = shape * within(patch.hu - random.uniform(-170, -20), 15)
    elif random.random() < 0.4:
        apart = within(1.5 - patch.distance_mm) * (1 - 2 * patch.branches.sum(0)).clamp(min=0)
        patch.hu = patch.hu.lerp(tissue, shape * apart * within(patch.hu - 500, 40))
    # Raising the dark voxels on both sides of the label's edge leaves no line that would give it away.
    dark = within(patch.hu - density + 15, 6) * within(-patch.distance_mm - 3)
    patch.hu = patch.hu.lerp(tissue, shape * dark)
