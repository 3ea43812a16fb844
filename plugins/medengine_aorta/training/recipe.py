"""`medengine train plugin=aorta` and `medengine evaluate plugin=aorta`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

import medengine
from medengine import Array, Case, CaseFailed, ImageInput, InputError, MaskInput, UsageError, learning
from medengine_aorta.anatomy import LABELS
from medengine_aorta.pipeline import STRUCTURES
from medengine_aorta.segmenter import BUNDLED, NETWORK
from medengine_aorta.training.preprocessing import Preprocessing

if TYPE_CHECKING:
    from medengine.learning import Example, Model, Prepared, Summary, Task, Trial

PAPER = Preprocessing(spacing_mm=(3, 2, 2), full_range=False, width_voxels=128)
# The default network's samples are cut from a finer grid than its own, so that turning them blurs little.
FINER = 0.75
# The first width and the number of levels.
SIZES = {"unet": (8, 5), "deepaaa": (32, 4), "deepvox": (64, 4)}
SMALL: Mapping[str, Mapping[str, float]] = {
    "unet": {"patch_voxels": 64, "batch": 2},
    "deepaaa": {"patch_voxels": 16, "width": 8, "learning_rate": 4e-3},
    "deepvox": {"patch_voxels": 32, "width": 8, "learning_rate": 2e-3},
}
UNET_STEPS = 12_500
PAPER_EPOCHS = 100
LARGEST_AORTA_ML = 2500


class AortaRecipe(learning.Recipe):
    """Trains the default U-Net, DeepAAA or DeepVox."""

    name = "aorta"
    inputs = {"input": ImageInput("the CT", "CT")}
    labels = {"labels": MaskInput("the aorta, with any branches", STRUCTURES, like="input", required=True)}
    presets = {"small": {"size": "small", "generated_chests": 0}}
    bundled = BUNDLED

    class Settings(medengine.Settings):
        method: Literal["unet", "deepaaa", "deepvox"] | None = Field(
            None, description="unet, deepaaa or deepvox [unet, or that of model=]"
        )
        size: Literal["full", "small"] = Field(
            "full", description="full, or small for a CPU: what the next keys default to"
        )
        steps: int | None = Field(None, ge=1, description="[12,500; 100 epochs for the paper's networks]")
        width: int | None = Field(None, ge=2, le=128, description="channels of the first level [8, 32, 64]")
        patch_voxels: int | None = Field(
            None,
            ge=16,
            le=256,
            multiple_of=16,
            description="a sample's side [96]; for the paper's networks its slices [all]",
        )
        batch: int | None = Field(None, ge=1, le=64, description="samples in a step [4; 1 for the paper's]")
        learning_rate: float | None = Field(None, gt=0, le=1, description="[the method's own]")
        edge: str | None = Field(
            None, description="for the card and each result: which edge the labels follow"
        )
        generated_chests: int = Field(
            6, ge=0, le=64, description="generated scans that join the unet's cases"
        )

    def __init__(self, settings: Any, start: Model | None = None) -> None:
        super().__init__(settings, start)
        if not isinstance(settings, self.Settings):
            return
        held = start and start.card.architecture.get(NETWORK, {}).get("kind")
        if start and (held not in SIZES or settings.method not in (None, held)):
            raise UsageError(f"{start.folder}: holds no {settings.method or 'known'} network to fine-tune")
        self.method: str = held or settings.method or "unet"
        if settings.size == "small":
            unset = {key: value for key, value in SMALL[self.method].items() if not getattr(settings, key)}
            self.settings = settings.model_copy(update=unset)
        paper = PAPER.model_copy(update={"slices": self.settings.patch_voxels or PAPER.slices})
        own = Preprocessing() if self.method == "unet" else paper
        self.preprocessing = start.read("preprocessing", Preprocessing) if start else own
        scale = FINER if self.method == "unet" else 1
        self.stored_spacing_mm = tuple(step * scale for step in self.preprocessing.spacing_mm)

    def preparation(self) -> Any:
        return self.stored_spacing_mm

    def prepare(self, case: Case, example: Example) -> Mapping[str, Array]:
        from medengine_aorta.training.volumes import prepare_volume

        ct, labels = case.inputs["input"], case.inputs["labels"]
        millilitres = labels.select("aorta").array.sum() * labels.grid.voxel_volume_mm3 / 1000
        if millilitres > LARGEST_AORTA_ML:
            raise CaseFailed(
                "no_aorta", f"{labels.source.name}: marks {millilitres:.0f} ml, too much for an aorta"
            )
        return prepare_volume(ct, labels, self.stored_spacing_mm, case.runtime, nearest=self.method != "unet")

    def tasks(self, cases: Sequence[Prepared]) -> Sequence[Task]:
        from medengine_aorta.training import tasks

        if not any(len(case["inside_mm"]) for case in cases):
            raise InputError("none of the training cases has an aorta in its labels")
        width, levels = SIZES[self.method]
        architecture = {
            "kind": self.method,
            "inputs": 1 + self.preprocessing.full_range,
            "classes": 1 + len(self._drawn(cases)),
            "widths": [(self.settings.width or width) * 2**level for level in range(levels)],
        }
        if self.method == "unet":
            steps = self.settings.steps or UNET_STEPS
            return [tasks.UNetTask(self, architecture, steps, average=0.998, max_gradient_norm=1.0)]
        steps = self.settings.steps or PAPER_EPOCHS * math.ceil(len(cases) / (self.settings.batch or 1))
        return [
            (tasks.DeepAAATask if self.method == "deepaaa" else tasks.DeepVoxTask)(self, architecture, steps)
        ]

    def card(self, cases: Sequence[Prepared]) -> Mapping[str, Any]:
        return {
            "preprocessing": self.preprocessing.model_dump(mode="json"),
            "labels": self._drawn(cases),
            "notes": {"edge": self.settings.edge} if self.settings.edge else {},
        }

    def needs_labels(self) -> bool:
        return False

    def check(self, examples: Sequence[Example]) -> None:
        from medengine_aorta.training.scoring import manual_values

        for example in examples:
            if not manual_values(example) and not example.raters("labels"):
                raise InputError(f"case {example.case}: has neither labels nor a manual_max_diameter_mm")

    def score(self, trial: Trial) -> Mapping[str, Any]:
        from medengine_aorta.training.scoring import score

        return score(trial)

    def summarise(self, rows: Sequence[Mapping[str, Any]]) -> Summary:
        from medengine_aorta.training.scoring import summarise

        return summarise(rows)

    def _drawn(self, cases: Sequence[Prepared]) -> Mapping[str, int]:
        if self.start:
            return self.start.card.labels
        has_branches = self.method == "unet" and any(case["drawn"][1:].any() for case in cases)
        return LABELS if has_branches else {"aorta": 1}
