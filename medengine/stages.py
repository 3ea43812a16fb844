"""The three kinds of method that a pipeline's slots hold. They take and return values, never files."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from medengine.result import Flag
from medengine.runtime import Runtime
from medengine.settings import Settings as NoSettings

if TYPE_CHECKING:
    from medengine.image import Image, Labels
    from medengine.ops import Centreline, Profile
    from medengine.result import Table
    from medengine.transform import Transform


@dataclass(frozen=True)
class Segmentation:
    """Named labels on any grid that overlaps the input: a network need not resample its answer."""

    labels: Labels
    probabilities: Mapping[str, Image] = field(default_factory=dict)
    """By label name, on the grid of `labels`. They carry the edge between voxels."""
    centrelines: Mapping[str, Centreline] = field(default_factory=dict)
    """By label name, where a vessel's course is already known."""
    flags: tuple[Flag, ...] = ()


@dataclass(frozen=True)
class Measurement:
    values: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Table] = field(default_factory=dict)
    profile: Profile | None = None
    """Cross-sections along a vessel, from a method that takes them."""
    flags: tuple[Flag, ...] = ()


class Method(ABC):
    """An engine keeps one instance for each choice of settings, so a model that it loads stays loaded."""

    kind: ClassVar[str]
    name: ClassVar[str]
    Settings: ClassVar[type[NoSettings]] = NoSettings
    needs_images: ClassVar[tuple[str, ...]] = ()
    needs_labels: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: Any, runtime: Runtime) -> None:
        self.settings = settings
        self.runtime = runtime

    def provenance(self) -> dict[str, Any]:
        """What decides the output besides the settings, such as a model's hash. Keep it cheap."""
        return {}


class Segmenter(Method):
    kind = "segmentation"
    labels: ClassVar[tuple[str, ...]] = ()
    """The names of the labels that it draws."""

    @abstractmethod
    def segment(self, images: Mapping[str, Image]) -> Segmentation:
        """Label the images. Labels from an earlier stage arrive among them, as `Labels`."""


class Registrar(Method):
    """It may name "fixed_mask" and "moving_mask" in `needs_labels`."""

    kind = "registration"

    @abstractmethod
    def register(
        self, fixed: Image, moving: Image, fixed_mask: Labels | None = None, moving_mask: Labels | None = None
    ) -> Transform:
        """Find where each point of `fixed` lies in `moving`."""


class Measurer(Method):
    kind = "measurement"

    @abstractmethod
    def measure(self, segmentation: Segmentation, images: Mapping[str, Image]) -> Measurement:
        """Measure the labels. `images` is empty when the user gave a mask alone."""
