from dataclasses import replace

import medengine
from medengine import Flag
from medengine_aorta.sweep import Sweep
from medengine_aorta.synthetic import generate_chest


class Doubtful(Sweep):
    name = "doubtful"

    def measure(self, segmentation, images):
        return replace(super().measure(segmentation, images), profile=None, flags=(Flag("doubt", "look"),))


class Plugin:
    @medengine.hookimpl
    def medengine_measurement(self):
        return [Doubtful]


def test_a_methods_flag_reaches_the_plugins_own_part_of_the_report(tmp_path):
    chest = generate_chest(1)
    limits = {
        f"{part}_{kind}_mm": 99
        for part in ("ascending", "arch", "descending")
        for kind in ("dilated", "aneurysm")
    }
    engine = medengine.Engine(plugins=[Plugin()], thresholds=limits | {"ratio": 9})
    result = engine.run(
        "aorta", input=chest.ct, mask=chest.labels, measurement="doubtful", out=tmp_path / "result"
    )
    assert [flag.code for flag in result.flags] == ["doubt"]
    assert "in the parts that were measured" in (result.folder / "report.html").read_text()
