"""Finds plugins, checks settings and runs one case."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from medengine.errors import UsageError
from medengine.job import Job, JobSettings
from medengine.pipeline import Pipeline, Slot
from medengine.registry import Registry
from medengine.result import Result
from medengine.runtime import Runtime
from medengine.settings import check_keys, pick, with_config
from medengine.stages import Method, Segmenter


class Engine:
    """Keeps models loaded between cases. `defaults`, such as `device` and `threads`, apply to every run."""

    def __init__(self, *, plugins: Iterable[object] = (), **defaults: Any) -> None:
        self.registry = Registry(plugins)
        self._defaults = with_config(defaults)
        self._methods: dict[tuple[type[Method], str, Runtime], Method] = {}

    def run(self, plugin: str | type[Pipeline], /, **values: Any) -> Result:
        """Run one case. Keywords are the command line's keys; a dotted key may be a nested dict."""
        return self.prepare(plugin, **values).run()

    def prepare(self, plugin: str | type[Pipeline], /, **values: Any) -> Job:
        """Check a call without reading any input."""
        pipeline = self._pipeline(plugin)
        given = self._defaults | with_config(values)
        if (named := given.pop("plugin", pipeline.name)) != pipeline.name:
            raise UsageError(f"plugin={named} was given to a run of {pipeline.name}")
        chosen = self._choose_methods(pipeline, given)
        check_keys(given, _keys(pipeline, chosen))
        runtime = pick(Runtime, given)
        runtime.check()
        owners = self.registry.owners
        return Job(
            pipeline(),
            {key: given[key] for key in pipeline.inputs if key in given},
            pick(pipeline.Settings, given),
            pick(JobSettings, given),
            runtime,
            {slot: self._method(slot, method, given, runtime) for slot, method in chosen.items()},
            tuple(sorted({owners[offer] for offer in (pipeline, *chosen.values()) if offer in owners})),
        )

    def describe(self, plugin: str | type[Pipeline], /, **values: Any) -> dict[str, str]:
        """Every key of a pipeline with its help text, for the methods that `values` choose."""
        pipeline = self._pipeline(plugin)
        return _keys(pipeline, self._choose_methods(pipeline, self._defaults | with_config(values)))

    def _pipeline(self, plugin: str | type[Pipeline]) -> type[Pipeline]:
        return self.registry.find("pipeline", plugin) if isinstance(plugin, str) else plugin

    def _choose_methods(self, pipeline: type[Pipeline], given: dict[str, Any]) -> dict[str, type[Method]]:
        chosen = {}
        for key, slot in pipeline.slots.items():
            # A mapping cannot hold both `slot: mine` and `slot: {levels: 4}`, so `slot.name` is accepted too.
            name = given.pop(f"{key}.name", slot.default)
            chosen[key] = self.registry.find(slot.kind.kind, str(given.get(key, name)))
            _check_fit(pipeline.name, key, slot, chosen[key])
        return chosen

    def _method(self, slot: str, method: type[Method], given: Mapping[str, Any], runtime: Runtime) -> Method:
        shared = {f"{slot}.model": given["model"]} if "model" in given else {}
        settings = pick(method.Settings, {**shared, **given}, f"{slot}.")
        key = (method, settings.model_dump_json(), runtime)
        if key not in self._methods:
            self._methods[key] = method(settings, runtime)
        return self._methods[key]


def run(plugin: str, /, **values: Any) -> Result:
    """Run one case, such as `run("aorta", input="ct.nii.gz", out="result")`. Without `out`, write nothing."""
    return Engine().run(plugin, **values)


def register(**values: Any) -> Result:
    """Align two scans, such as `register(fixed="a.nii.gz", moving="b.nii.gz", out="result")`."""
    return run("register", **values)


def _keys(pipeline: type[Pipeline], chosen: Mapping[str, type[Method]]) -> dict[str, str]:
    keys = {key: declared.help for key, declared in pipeline.inputs.items()}
    keys |= JobSettings.describe() | pipeline.Settings.describe()
    for slot, method in chosen.items():
        keys[slot] = f"the {method.kind} method, by name [{pipeline.slots[slot].default}]"
        keys |= method.Settings.describe(f"{slot}.")
        if "model" in method.Settings.model_fields:
            keys["model"] = "a model folder, for every method that takes one"
    return keys | Runtime.describe() | {"config": "a YAML file of these keys; the call overrides it"}


def _check_fit(pipeline: str, key: str, slot: Slot, method: type[Method]) -> None:
    call = f"{key}={method.name}"
    if lacking := set(method.needs_images) - set(slot.images):
        raise UsageError(f"{call} needs the image {min(lacking)!r}, which plugin={pipeline} does not give it")
    if issubclass(method, Segmenter):
        if lacking := set(slot.labels) - set(method.labels):
            raise UsageError(f"{call} does not draw {min(lacking)!r}, which plugin={pipeline} needs")
    elif lacking := set(method.needs_labels) - set(slot.labels):
        raise UsageError(f"{call} needs the label {min(lacking)!r}, which plugin={pipeline} does not give it")
