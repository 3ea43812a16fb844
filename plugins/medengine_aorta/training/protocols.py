"""Other scanners and protocols: contrast, fat, kernel, streaks, thick slices, noise and a short scan."""

import math

import torch

from medengine_aorta.training.patch import Patch, upsample, within
from medengine_aorta.training.preprocessing import AIR_HU


def change_contrast(patch: Patch) -> None:
    """Wash it out of an enhanced scan, or add it to a plain one."""
    random = patch.random
    if patch.contrast:
        level, kept = random.uniform(30, 60), random.choice([0, random.uniform(0, 0.6)])
        patch.hu = (
            patch.hu - (patch.hu - level).clamp(min=0) * (1 - kept) + patch.noise(random.uniform(4, 12))
        )
        patch.blood_hu = level + (patch.blood_hu - level) * kept
    elif random.random() < 0.5:
        added = random.uniform(60, 350)
        lumen = within(patch.distance_mm + random.uniform(-0.1, 0.4)) + patch.branches.sum(0)
        patch.hu = patch.hu + added * lumen.clamp(max=1)
        patch.blood_hu += added


def less_fat(patch: Patch) -> None:
    """A lean patient, whose organs touch."""
    fat = within(patch.hu - 10, 10) * within(-patch.hu - 170, 20)
    patch.hu = patch.hu + (25 - patch.hu) * fat * patch.random.uniform(0.3, 0.75)


def streaks(patch: Patch) -> None:
    """Lines within each slice: parallel ones from too few photons, or a fan from metal or dense contrast."""
    random, (_, y, x) = patch.random, patch.axes_mm()
    slices, fan = len(patch.hu), random.random() < 0.3
    spread, level = random.choice([0.1, 0.5]), random.uniform(8, 36)
    for _ in range(1 if fan else 3):
        if fan:
            down, across = y - random.uniform(0, float(y.max())), x - random.uniform(0, float(x.max()))
            line = torch.atan2(down, across) % math.pi * random.uniform(5, 16)
            strength = random.uniform(60, 200) / (1 + torch.hypot(down, across) / 15)
        else:
            angle = random.normal(0, spread)
            line = (y * math.cos(angle) + x * math.sin(angle)) / random.uniform(2, 4.5)
            strength = y.new_tensor(level * random.uniform(0.7, 1.3))
        index = ((line - line.min()) * 4).long()[0]
        coarse = 1, max(int(slices / random.uniform(1, 4)), 2), 1, int(index.max()) // 4 + 2
        table = upsample(torch.randn(coarse, device=y.device), (slices, 1, int(index.max()) + 1))[0, :, 0]
        patch.hu = patch.hu + table[:, index] * strength


def other_kernel(patch: Patch) -> None:
    """A sharper or a softer reconstruction."""
    amount = patch.random.uniform(-0.2, 0.2)
    for axis in range(3):
        patch.hu = patch.hu.lerp((patch.hu.roll(1, axis) + patch.hu.roll(-1, axis)) / 2, amount)


def thick_slices(patch: Patch) -> None:
    """Averaged over slabs of 2.5 to 8 mm and interpolated back, as such a scan reaches the network."""
    random, z = patch.random, patch.axes_mm()[0].flatten()
    thickness, step = random.choice([2.5, 3, 4, 5, 5, 5, 6, 8]), float(patch.spacing_mm[0])
    centres = torch.arange(
        -random.uniform(0, thickness), float(z[-1]) + thickness, thickness, device=z.device
    )
    apart = (centres[:, None] - z).abs()
    slabs = ((thickness + step) / 2 - apart).clamp(0, step) + 1e-6 * (apart < 2 * thickness)
    blend = (1 - apart.T / thickness).clamp(min=0) @ (slabs / slabs.sum(1, keepdim=True))
    patch.hu = (blend @ patch.hu.flatten(1)).view_as(patch.hu)


def low_dose(patch: Patch) -> None:
    """Up to 55 HU in a 2 mm voxel, which is well over 100 HU in a scan's own."""
    random = patch.random
    noise = patch.noise(55 * random.random() ** 1.8)
    if random.random() < 0.5:
        for axis in range(3):
            share = random.uniform(0, 0.7)
            noise = (noise + share * noise.roll(1, axis)) / math.hypot(1, share)
    patch.hu = patch.hu + noise


def recalibrate(patch: Patch) -> None:
    random = patch.random
    patch.hu = patch.hu + patch.hu.clamp(min=0) * random.uniform(-0.25, 0.3) + random.normal(0, 7)


def cut_short(patch: Patch) -> None:
    """The scan begins or ends within the patch."""
    count = int(patch.random.integers(1, len(patch.hu) // 2))
    gone = slice(count) if patch.random.random() < 0.5 else slice(-count, None)
    patch.hu[gone], patch.distance_mm[gone], patch.branches[:, gone] = AIR_HU, 10, 0
