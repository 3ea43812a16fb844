"""`medengine train plugin=prostate` and `medengine evaluate plugin=prostate`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

import medengine
from medengine import Array, Case, MaskInput, learning
from medengine_prostate.names import CLASSES, GLAND, LABELS, SEQUENCES
from medengine_prostate.pipeline import IMAGES, REGISTRATION
from medengine_prostate.preprocessing import Preprocessing
from medengine_prostate.segmenters import BUNDLED, Notes
from medengine_prostate.training import grades
from medengine_prostate.training.settings import SMALL, TrainingSettings

if TYPE_CHECKING:
    from medengine.learning import Example, Prepared, Summary, Task, Trial


class ProstateRecipe(learning.Recipe):
    """Trains a gland network for each sequence, then the patch networks on the sequences that they align."""

    name = "prostate"
    inputs = IMAGES | {"t2": replace(IMAGES["t2"], required=True)}
    labels = {
        "gland": MaskInput("the gland on T2", GLAND, like="t2", required=True),
        "lesions": MaskInput("the lesions, each valued by its ISUP grade", grades.STRUCTURES, like="t2"),
        "adc_gland": MaskInput("the gland on ADC, where it differs from that on T2", GLAND, like="adc"),
        "dwi_gland": MaskInput("the gland on DWI, where it differs from that on T2", GLAND, like="dwi"),
    }
    slots = {"registration": REGISTRATION}
    presets = {"small": SMALL}
    bundled = BUNDLED
    Settings = TrainingSettings

    class EvaluationSettings(medengine.Settings):
        compare: bool = Field(
            True, description="also score each patch size, each combination, and the headers' alignment"
        )

    @property
    def preprocessing(self) -> Preprocessing:
        return self.start.read("preprocessing", Preprocessing) if self.start else self.settings.preprocessing

    def find_examples(self, folder: Path) -> Sequence[Example] | None:
        from medengine_prostate.training.picai import find_picai

        return find_picai(folder)

    def preparation(self) -> Any:
        return self.preprocessing.model_dump(exclude={"ratios"})

    def prepare(self, case: Case, example: Example) -> Mapping[str, Array]:
        from medengine_prostate.training.volumes import prepare

        return prepare(case.inputs, self.preprocessing)

    def classes(self, cases: Sequence[Prepared]) -> dict[str, list[str]]:
        """By combination of sequences, the classes that have examples."""
        from medengine_prostate.training.patches import usable

        return {
            sequences: [
                name
                for value, name in enumerate(CLASSES, start=1)
                if any(case["counts"][value] for case in usable(cases, sequences))
            ]
            for sequences in self.settings.sequences
        }

    def tasks(self, cases: Sequence[Prepared]) -> Sequence[Task]:
        from medengine_prostate.training.patches import PatchStore
        from medengine_prostate.training.tasks import GlandTask, PatchTask

        having = {name: [case for case in cases if f"{name}_view" in case] for name in SEQUENCES}
        tasks: list[Task] = [GlandTask(self, name, own) for name, own in having.items() if own]
        store, notes = PatchStore(self.preprocessing, self.settings.lesions), self._notes(cases)
        for sequences, lacking in notes.untrained.items():
            print(f"{sequences}: untrained, as it has no examples: {', '.join(lacking)}", file=sys.stderr)
        trained = [sequences for sequences, names in notes.classes.items() if names]
        return tasks + [PatchTask(self, one, size, store) for one in trained for size in notes.patch_pixels]

    def _notes(self, cases: Sequence[Prepared]) -> Notes:
        classes = self.classes(cases)
        lacking = {key: [name for name in CLASSES if name not in held] for key, held in classes.items()}
        return Notes(
            patch_pixels=sorted(set(self.settings.lesions.patch_pixels)),
            classes=classes,
            untrained={key: names for key, names in lacking.items() if names},
        )

    def card(self, cases: Sequence[Prepared]) -> Mapping[str, Any]:
        notes = self._notes(cases).model_dump()
        return {"preprocessing": self.preprocessing.model_dump(), "labels": LABELS, "notes": notes}

    def score(self, trial: Trial) -> Mapping[str, Any]:
        from medengine_prostate.training.scores import score

        return score(trial, compare=self.settings.compare)

    def summarise(self, rows: Sequence[Mapping[str, Any]]) -> Summary:
        from medengine_prostate.training.tables import summarise

        return summarise(rows)
