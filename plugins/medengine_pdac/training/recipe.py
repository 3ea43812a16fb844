"""`medengine train plugin=pdac` and `medengine evaluate plugin=pdac`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medengine import Array, Case, CaseFailed, ImageInput, MaskInput, UsageError, learning
from medengine_pdac.names import LABELS, NETWORKS, networks_of
from medengine_pdac.pipeline import REGISTRATION
from medengine_pdac.preprocessing import Preprocessing
from medengine_pdac.segmenter import BUNDLED
from medengine_pdac.training import layouts
from medengine_pdac.training.settings import SMALL, TrainingSettings

if TYPE_CHECKING:
    from medengine.learning import Example, Prepared, Summary, Task, Trial


class PdacRecipe(learning.Recipe):
    """Trains the ensemble's three members, or any of the paper's five networks."""

    name = "pdac"
    inputs = {
        "venous": ImageInput("the venous phase", "CT"),
        "arterial": ImageInput("the arterial phase", "CT", required=False),
    }
    labels = {
        "labels": MaskInput("1 pancreas, 2 duct, 3 tumour", layouts.STRUCTURES, like="venous", required=True)
    }
    slots = {"registration": REGISTRATION}
    Settings = TrainingSettings
    presets = {"small": SMALL}
    bundled = BUNDLED

    def find_examples(self, folder: Path) -> Sequence[Example] | None:
        return layouts.find_examples(folder)

    def preparation(self) -> Any:
        return [self._spacing_mm(), self._networks() == ("single",), self.settings.check_phases]

    def prepare(self, case: Case, example: Example) -> Mapping[str, Array]:
        from medengine_pdac.training.cases import prepare

        networks = self._networks()
        if "arterial" not in case.inputs and networks not in (None, ("single",)):
            raise CaseFailed(
                "no_arterial", "it has no arterial phase; only variant=single trains without one"
            )
        both = "arterial" in case.inputs and networks != ("single",)
        return prepare(case, self._spacing_mm(), both_phases=both)

    def tasks(self, cases: Sequence[Prepared]) -> Sequence[Task]:
        from medengine_pdac.training.task import AlignmentTask

        lacking = [case.example.case for case in cases if "arterial" not in case.example.paths]
        if not self._networks() and 0 < len(lacking) < len(cases):
            raise UsageError(
                f"{len(lacking)} of the cases, such as {lacking[0]}, have no arterial phase; "
                "leave them out, or set variant=single"
            )
        card = self.card(cases)
        for name in card["notes"]["untrained"]:
            print(f"{name}: untrained, since no training case has one", file=sys.stderr)
        networks = self._networks() or networks_of("single" if lacking else "ensemble")
        preprocessing = Preprocessing(**card["preprocessing"])
        return [AlignmentTask(name, self.settings, preprocessing, card["labels"]) for name in networks]

    def card(self, cases: Sequence[Prepared]) -> Mapping[str, Any]:
        from medengine_pdac.training.cases import intensities, trained_labels

        labels = trained_labels(cases)
        own = self.settings.model_dump(include={"spacing_mm", "patch_voxels"}) | intensities(cases)
        return {
            "preprocessing": self.start.card.preprocessing if self.start else own,
            "labels": labels,
            "notes": {"untrained": [name for name in LABELS if name not in labels]},
        }

    def score(self, trial: Trial) -> Mapping[str, Any]:
        from medengine_pdac.training.comparison import score

        return score(trial)

    def summarise(self, rows: Sequence[Mapping[str, Any]]) -> Summary:
        from medengine_pdac.training.comparison import summarise

        return summarise(rows)

    def _spacing_mm(self) -> float:
        return float(
            (self.start.read("preprocessing", Preprocessing) if self.start else self.settings).spacing_mm
        )

    def _networks(self) -> tuple[str, ...] | None:
        """None leaves the choice to the phases that the cases have."""
        wanted = networks_of(self.settings.variant) if self.settings.variant else None
        if not self.start:
            return wanted
        held = tuple(name for name in NETWORKS if name in self.start.card.architecture)
        if not set(wanted or ()) <= set(held):
            raise UsageError(f"{self.start.folder}: holds only {', '.join(held)} to fine-tune")
        return wanted or held
