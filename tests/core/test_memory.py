import gc
import weakref

import pytest

import medengine
from medengine import testing


@pytest.mark.parametrize("plugin", ["aorta", "pdac", "prostate", "register"])
def test_a_dropped_result_frees_its_scans_without_the_garbage_collector(plugin, tmp_path):
    masks = {key: testing.vessel()[1] for key in ("fixed", "moving")}
    values = {"register": masks | {"registration": "shape"}, "aorta": {"export": "markups,mesh"}}
    job = medengine.Engine().prepare(plugin, **values.get(plugin, {}))
    gc.disable()
    try:
        case = job.read()
        scans = [weakref.ref(image) for image in case.inputs.values() if isinstance(image, medengine.Image)]
        result = job.compute(case)
        job.write(result, tmp_path / "result")
        del case, result
        assert scans and not any(scan() for scan in scans)
    finally:
        gc.enable()
