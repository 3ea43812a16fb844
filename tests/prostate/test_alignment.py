from dataclasses import replace

import numpy as np
import pytest

from medengine import Case
from medengine_prostate.alignment import align
from medengine_prostate.preprocessing import surroundings
from medengine_prostate.synthetic import generate_study


def errors_mm(engine, study, glands):
    """By sequence, the mean distance over the gland from the true motion, and the method that was kept."""
    job, box = engine.prepare("prostate"), surroundings(study.glands["t2"])
    case, gland = Case({}, job.settings, job.runtime, job.methods), study.glands["t2"][box]
    moving = {name: study.images[name] for name in ("adc", "dwi")}
    points, found = gland.grid.to_world(np.argwhere(gland.array)[::20]), {}
    for name, one in align(case, study.images["t2"][box], gland, moving, glands).items():
        true = points @ study.motion[name][:3, :3].T + study.motion[name][:3, 3]
        found[name] = np.linalg.norm(one.transform.to_moving(points) - true, axis=1).mean(), one.method
    assert not case.flags
    return found


def test_motion_is_undone_and_a_lost_dwi_gland_follows_adc(engine, study):
    assert errors_mm(engine, study, {})["adc"][0] > 3
    found = errors_mm(engine, study, {"adc": study.glands["adc"]})
    assert found["adc"][0] < 1
    assert found["dwi"] == (found["adc"][0], "as adc")


@pytest.mark.parametrize("fault", ["shifted", "halved", "empty"])
def test_the_headers_stand_when_a_mask_is_poor(engine, fault):
    study = generate_study(2006, moving=False)
    gland = study.glands["adc"]
    array = {
        "shifted": np.roll(gland.array, 3, axis=2),
        "halved": gland.array * (np.arange(gland.grid.shape[1]) < gland.grid.shape[1] // 2)[:, None],
        "empty": 0 * gland.array,
    }[fault]
    found = errors_mm(engine, study, {"adc": replace(gland, array=array)})
    assert found["adc"] == found["dwi"] == (0, "headers")
