"""What a pipeline sees while it runs: loaded inputs, settings, and the methods in its slots."""

from __future__ import annotations

import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from medengine.errors import MedengineError, PluginError
from medengine.image import Image, Labels
from medengine.result import Flag
from medengine.runtime import Runtime
from medengine.stages import Measurement, Measurer, Method, Registrar, Segmentation, Segmenter
from medengine.transform import Transform

AnyMethod = TypeVar("AnyMethod", bound=Method)


@dataclass
class Case:
    inputs: dict[str, Any]
    """The inputs that were given, by key: an `Image`, `Labels`, or what a `FileInput` read."""
    settings: Any
    runtime: Runtime
    methods: Mapping[str, Method]
    synthetic: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    flags: list[Flag] = field(default_factory=list)
    """The flags that the methods raised. The engine adds them to the result."""

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Record a step's time in the provenance."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] = round(self.seconds.get(stage, 0) + time.perf_counter() - start, 3)

    def segment(self, slot: str, **images: Image) -> Segmentation:
        method = self._method(slot, Segmenter, images)  # type: ignore[type-abstract]
        with self._calling(slot):
            found = method.segment(images)
        self._accept(method, found, Segmentation)
        if not isinstance(found.labels, Labels) or not found.labels.names.keys() >= set(method.labels):
            raise _broken(method, f"must return Labels that name {', '.join(method.labels)}")
        grid = found.labels.grid
        if not any(grid.overlaps(image.grid) for image in images.values()):
            raise _broken(method, f"returned labels outside the image ({grid.describe_extent()})")
        if not all(image.grid.matches(grid) for image in found.probabilities.values()):
            raise _broken(method, "returned probabilities on another grid than its labels")
        return found

    def register(
        self,
        slot: str,
        fixed: Image,
        moving: Image,
        fixed_mask: Labels | None = None,
        moving_mask: Labels | None = None,
    ) -> Transform:
        method = self._method(slot, Registrar, {"fixed": fixed, "moving": moving})  # type: ignore[type-abstract]
        with self._calling(slot):
            transform = method.register(fixed, moving, fixed_mask, moving_mask)
        self._accept(method, transform, Transform)
        if not transform.grid.overlaps(fixed.grid):
            raise _broken(method, "returned a transform outside the fixed image")
        return transform

    def measure(self, slot: str, segmentation: Segmentation, **images: Image) -> Measurement:
        method = self._method(slot, Measurer, images)  # type: ignore[type-abstract]
        with self._calling(slot):
            measured = method.measure(segmentation, images)
        self._accept(method, measured, Measurement)
        return measured

    @contextmanager
    def _calling(self, slot: str) -> Iterator[None]:
        """A crash is reported under the method's name, with its traceback as the cause."""
        try:
            with self.timed(slot):
                yield
        except (MedengineError, MemoryError):
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{Path(place.filename).name}, line {place.lineno}"
            raise _broken(self.methods[slot], f"raised {type(error).__name__} ({where}): {error}") from error

    def _method(self, slot: str, kind: type[AnyMethod], images: Mapping[str, Image]) -> AnyMethod:
        method = self.methods.get(slot)
        if not isinstance(method, kind):
            raise PluginError(f"the pipeline has no {kind.kind} slot named {slot!r}")
        if lacking := set(method.needs_images) - images.keys():
            raise _broken(method, f"needs the image {min(lacking)!r}, which this case does not have")
        return method

    def _accept(self, method: Method, value: Any, expected: type) -> None:
        if not isinstance(value, expected):
            raise _broken(method, f"returned {type(value).__name__}, not a {expected.__name__}")
        self.flags += getattr(value, "flags", ())


def _broken(method: Method, fault: str) -> PluginError:
    return PluginError(f"{method.kind} {method.name!r} ({type(method).__module__}) {fault}")
