"""What a plugin author gets, and how a broken plugin is named while the others keep working."""

import importlib.metadata
import inspect
import types
from pathlib import Path

import numpy as np
import pytest

import medengine as me
from medengine import hookspecs, testing

CT, LABELS = testing.vessel(name="artery", spacing_mm=2)


def plugin(**hooks):
    module = types.ModuleType("theirs")
    for hook, classes in hooks.items():
        setattr(
            module,
            hook,
            me.hookimpl(lambda classes=classes: classes) if isinstance(classes, list) else classes,
        )
    return module


def segmenter(answer, **members):
    members = {"name": "mine", "labels": ("artery",), "segment": lambda self, images: answer} | members
    return type("Mine", (me.Segmenter,), members)


@pytest.mark.parametrize(
    ("hooks", "fault"),
    [
        ({"medengine_segmentaton": []}, "did you mean 'medengine_segmentation'"),
        ({"medengine_segmentation": [segmenter(None, name="network")]}, "'network' is taken by medengine"),
        ({"medengine_measurement": [segmenter(None)]}, "must return measurement classes"),
        (
            {"medengine_segmentation": [type("Lazy", (me.Segmenter,), {"name": "lazy"})]},
            "Lazy lacks segment()",
        ),
        ({"API_VERSION": 99}, "plugin API 99"),
    ],
)
def test_a_broken_plugin_is_named_and_the_others_work(hooks, fault):
    engine = me.Engine(plugins=[plugin(**hooks)])
    assert list(engine.registry.faults) == ["theirs"]
    assert fault in engine.registry.faults["theirs"]
    assert engine.run("artery", input=CT).status == "ok"


def test_a_plugin_that_fails_to_import_is_named(monkeypatch):
    entries = [
        *importlib.metadata.entry_points(group="medengine"),
        importlib.metadata.EntryPoint("x", "no_such", "medengine"),
    ]
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: entries)
    engine = me.Engine()
    assert engine.run("artery", input=CT).status == "ok"
    with pytest.raises(me.UsageError, match="no_such is not loaded: ModuleNotFoundError"):
        engine.run("x")


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (LABELS, "returned Labels, not a Segmentation"),
        (
            me.Segmentation(
                me.Labels(LABELS.array, me.Grid.upright(LABELS.grid.shape, 2, 900), LABELS.names)
            ),
            "outside",
        ),
        (me.Segmentation(me.Labels(LABELS.array, LABELS.grid, {"vein": 1})), "name artery"),
        (me.Segmentation(LABELS, {"artery": CT[1:, :, :]}), "another grid"),
    ],
)
def test_a_wrong_answer_names_the_method(answer, fault):
    engine = me.Engine(plugins=[plugin(medengine_segmentation=[segmenter(answer)])])
    with pytest.raises(me.PluginError, match=f"segmentation 'mine'.*{fault}"):
        engine.run("artery", input=CT, segmentation="mine")


def test_a_crash_in_a_method_names_it():
    crashing = segmenter(None, segment=lambda self, images: me.Labels(LABELS.array[1:], LABELS.grid, {}))
    with pytest.raises(me.PluginError, match=r"segmentation 'mine'.*does not fit a grid"):
        me.Engine(plugins=[plugin(medengine_segmentation=[crashing])]).run(
            "artery", input=CT, segmentation="mine"
        )


@pytest.mark.parametrize(
    ("members", "fault"), [({"labels": ("vein",)}, "does not draw"), ({"needs_images": ("t2",)}, "'t2'")]
)
def test_a_method_that_does_not_fit_is_refused_before_any_reading(members, fault):
    engine = me.Engine(plugins=[plugin(medengine_segmentation=[segmenter(None, **members)])])
    with pytest.raises(me.UsageError, match=fault):
        engine.run("artery", input="absent.nii", segmentation="mine")


def test_an_engine_keeps_a_method_until_its_settings_change():
    engine = me.Engine()
    first, second, third = (
        engine.prepare("artery", segmentation={"low_hu": hu}).methods["segmentation"]
        for hu in (150, "150", 170)
    )
    assert first is second is not third


def test_a_null_always_has_a_reason():
    result = me.Result(
        measurements={"a": {"b": me.Missing("cut off")}, "c": [np.float32("nan")], "d": np.int8(0)}
    )
    assert result.measurements == {"a": {"b": None}, "c": [None], "d": 0}
    assert result.missing.keys() == {"measurements.a.b", "measurements.c.0"}


def test_every_hook_is_documented():
    manual = (Path(__file__).parents[2] / "docs" / "plugins.md").read_text()
    hooks = [hook for name, hook in vars(hookspecs).items() if name.startswith("medengine_")]
    assert len(hooks) >= 5
    for hook in hooks:
        assert inspect.getdoc(hook)
        assert f"`{hook.__name__}`" in manual


def test_the_contract_checks_catch_a_method_that_ignores_geometry():
    class Upper(me.Segmenter):
        """The first half of the array."""

        name, labels = "upper", ("artery",)

        def segment(self, images):
            array = np.zeros(images["ct"].grid.shape, np.uint8)
            array[: len(array) // 2] = 1
            return me.Segmentation(me.Labels(array, images["ct"].grid, {"artery": 1}))

    class Backwards(me.Engine().registry.find("registration", "centroid")):
        """Moving to fixed."""

        def register(self, fixed, moving, *masks):
            return super().register(moving, fixed)

    with pytest.raises(AssertionError, match="order of the axes"):
        testing.check_segmenter(Upper, {"ct": CT})
    with pytest.raises(AssertionError, match="found"):
        testing.check_registrar(Backwards)
