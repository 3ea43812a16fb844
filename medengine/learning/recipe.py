"""What a plugin supplies so that `medengine train` and `medengine evaluate` work. Importing it is cheap."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from medengine.settings import Settings as NoSettings

if TYPE_CHECKING:
    from medengine.case import Case
    from medengine.grid import Array
    from medengine.learning.cache import Prepared
    from medengine.learning.examples import Example
    from medengine.learning.models import Model
    from medengine.learning.task import Task
    from medengine.learning.trial import Summary, Trial
    from medengine.pipeline import ImageInput, MaskInput, Slot


class Recipe(ABC):
    """Its `name` is that of the pipeline that runs the model."""

    kind: ClassVar[str] = "recipe"
    name: ClassVar[str]
    inputs: ClassVar[Mapping[str, ImageInput]]
    """The image columns of a case list, named as the pipeline's inputs."""
    labels: ClassVar[Mapping[str, MaskInput]]
    """The label columns. Several raters come as `labels_1`, `labels_2`, ... and are joined by vote."""
    slots: ClassVar[Mapping[str, Slot]] = {}
    """Methods that `prepare` may call, such as a registration. Users swap them by name."""
    Settings: ClassVar[type[NoSettings]] = NoSettings
    EvaluationSettings: ClassVar[type[NoSettings]] = NoSettings
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """By name, values that replace the defaults of `Settings`."""
    bundled: ClassVar[Path | None] = None
    """The model that ships with the plugin: `model=bundled` fine-tunes it."""

    def __init__(self, settings: Any, start: Model | None = None) -> None:
        self.settings = settings
        """`Settings` when training, `EvaluationSettings` when evaluating."""
        self.start = start
        """The model to fine-tune."""

    def find_examples(self, folder: Path) -> Sequence[Example] | None:
        """The cases of a folder in a layout of the plugin's own; None leaves it to the built-in layouts."""
        return None

    def preparation(self) -> Any:
        """The JSON values that decide what `prepare` returns. Cached cases are reused while they hold."""
        return [self.settings.model_dump(mode="json"), self.start and self.start.card.preprocessing]

    @abstractmethod
    def prepare(self, case: Case, example: Example) -> Mapping[str, Array]:
        """Named arrays from `case.inputs`, which holds the images and labels by column. They are cached.

        It runs on every case before the first step. Raise `CaseFailed` for one that cannot be trained on.
        """

    @abstractmethod
    def tasks(self, cases: Sequence[Prepared]) -> Sequence[Task]:
        """The networks to train on these cases, in order. Called once for each fold."""

    @abstractmethod
    def card(self, cases: Sequence[Prepared]) -> Mapping[str, Any]:
        """The card's `preprocessing` and `labels`, and any `notes`."""

    def needs_labels(self) -> bool:
        """Whether evaluation needs the required label columns; it may have other references."""
        return True

    def check(self, examples: Sequence[Example]) -> None:  # noqa: B027
        """Refuse, before any work, cases whose other columns evaluation cannot use."""

    def score(self, trial: Trial) -> Mapping[str, Any]:
        """One case's row of scores; None where one is undefined. A key starting with `_` is not written."""
        return trial.overlap(trial.truth[next(iter(self.labels))])

    def summarise(self, rows: Sequence[Mapping[str, Any]]) -> Summary | None:
        """Tables and pictures over all cases, beyond each numeric column's mean and confidence interval."""
        return None
