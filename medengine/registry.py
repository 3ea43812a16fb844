"""Finds plugins. One that is broken is set aside with its fault, and the others keep working."""

import inspect
from collections.abc import Callable, Iterable
from importlib import metadata
from typing import Any

import pluggy

from medengine import hookspecs
from medengine.errors import PluginError, UsageError
from medengine.settings import unknown

KINDS = ("pipeline", "segmentation", "registration", "measurement", "recipe")


class Registry:
    """The installed plugins, and any `extra` modules or objects that implement hooks."""

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self.offers: dict[str, dict[str, Any]] = {kind: {} for kind in KINDS}
        self.owners: dict[type, str] = {}
        """The package, with its version, that offers each class."""
        self.faults: dict[str, str] = {}
        self._manager = pluggy.PluginManager("medengine")
        self._manager.add_hookspecs(hookspecs)
        entries = [(entry, entry.dist) for entry in metadata.entry_points(group="medengine")]
        packages = {dist: f"{dist.name} {dist.version}" for _, dist in entries if dist}
        # The built-in plugins go first, so that no other package can take over their names.
        ordered = sorted(entries, key=lambda pair: not packages.get(pair[1], "").startswith("medengine "))  # type: ignore[arg-type]
        for entry, dist in ordered:
            self._add(entry.value, packages.get(dist, entry.value), entry.load)  # type: ignore[arg-type]
        for plugin in extra:
            name = getattr(plugin, "__name__", type(plugin).__name__)
            self._add(name, name, lambda plugin=plugin: plugin)  # type: ignore[misc]

    def find(self, kind: str, name: str) -> Any:
        if name in self.offers[kind]:
            return self.offers[kind][name]
        error = unknown("plugin" if kind in ("pipeline", "recipe") else kind, name, self.offers[kind])
        broken = "".join(
            f" (plugin {plugin} is not loaded: {fault})" for plugin, fault in self.faults.items()
        )
        raise UsageError(f"{error}{broken}")

    def _add(self, name: str, package: str, load: Callable[[], object]) -> None:
        try:
            offered = self._offered_by(name, load())
        except Exception as error:
            self._manager.set_blocked(name)
            cause = str(error) if isinstance(error, PluginError) else f"{type(error).__name__}: {error}"
            self.faults[name] = " ".join(cause.split())
            return
        for offer in offered:
            self.offers[offer.kind][offer.name] = offer
            self.owners[offer] = package

    def _offered_by(self, name: str, plugin: object) -> list[Any]:
        if (version := getattr(plugin, "API_VERSION", hookspecs.API_VERSION)) != hookspecs.API_VERSION:
            raise PluginError(f"it is written for plugin API {version}, and this is {hookspecs.API_VERSION}")
        self._manager.register(plugin, name)
        hooks = {f"medengine_{kind}": kind for kind in KINDS}
        others = self._manager.get_plugins() - {plugin}
        offered = []
        for caller in self._manager.get_hookcallers(plugin) or ():
            if caller.name not in hooks:
                raise PluginError(str(unknown("hook", caller.name, hooks)))
            for classes in self._manager.subset_hook_caller(caller.name, others)():
                offered += [self._checked(hooks[caller.name], offer) for offer in classes]
        return offered

    def _checked(self, kind: str, offer: Any) -> Any:
        if not isinstance(offer, type) or getattr(offer, "kind", None) != kind or not hasattr(offer, "name"):
            raise PluginError(f"medengine_{kind} must return {kind} classes with a name, not {offer!r}")
        if inspect.isabstract(offer):
            raise PluginError(f"{offer.__name__} lacks {', '.join(sorted(offer.__abstractmethods__))}()")  # type: ignore[attr-defined]
        if taken := self.offers[kind].get(offer.name):
            raise PluginError(f"the {kind} name {offer.name!r} is taken by {self.owners[taken]}")
        return offer
