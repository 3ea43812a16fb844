"""How a plugin declares a pipeline: its inputs, its slots, and plain Python that calls them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from medengine.errors import UsageError
from medengine.settings import Settings as NoSettings

if TYPE_CHECKING:
    from medengine.case import Case
    from medengine.io import Structures
    from medengine.result import Result
    from medengine.stages import Method


@dataclass(frozen=True)
class ImageInput:
    help: str
    modality: Literal["CT", "MR"] | None = None
    required: bool = True


@dataclass(frozen=True)
class MaskInput:
    help: str
    structures: Structures
    like: str | None = None
    """The image input that the mask must overlap, when that is given too."""
    required: bool = False


@dataclass(frozen=True)
class FileInput:
    """Any other file. The engine calls `read(path, job)` before the pipeline runs."""

    help: str
    read: Callable[..., Any]
    required: bool = False


Input = ImageInput | MaskInput | FileInput


@dataclass(frozen=True)
class Slot:
    """A place for a method that users swap by name. The engine checks the fit before any work."""

    kind: type[Method]
    default: str
    images: tuple[str, ...] = ()
    """The images that the pipeline passes to the method."""
    labels: tuple[str, ...] = ()
    """The labels that a segmentation must draw, or that the other kinds are given."""


class Pipeline(ABC):
    """The first line of a subclass's docstring is its help text."""

    kind: ClassVar[str] = "pipeline"
    name: ClassVar[str]
    inputs: ClassVar[Mapping[str, Input]]
    slots: ClassVar[Mapping[str, Slot]] = {}
    Settings: ClassVar[type[NoSettings]] = NoSettings

    @abstractmethod
    def run(self, case: Case) -> Result:
        """Process one case. Raise `CaseFailed` when it holds nothing to measure."""

    def implied_inputs(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Inputs that go with the given ones, such as a file that is kept beside a mask."""
        return {}

    def demo(self) -> dict[str, Any]:
        """Generated inputs for a run with no input. Keys that are not inputs reach `case.inputs` too."""
        raise UsageError(f"plugin={self.name} needs {' '.join(f'{key}=' for key in self.inputs)}")
