"""Checks a call of `train` before any file but the model's card is read."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from medengine.case import Case
from medengine.engine import Engine
from medengine.errors import UsageError
from medengine.job import Job
from medengine.learning.models import Model
from medengine.learning.recipe import Recipe
from medengine.pipeline import Pipeline
from medengine.result import Result
from medengine.settings import Settings, check_keys, pick, unknown

# What stands for each path in a card's command, since a path may name a patient.
PLACEHOLDERS = {"cases": "CASES", "out": "MODEL", "model": "START", "blend_model": "PARENT", "cache": "CACHE"}


class TrainSettings(Settings):
    cases: Path = Field(description="a case list, or a Decathlon or nnU-Net folder")
    out: Path = Field(description="the model folder")
    model: Path | None = Field(None, description="a model folder to fine-tune, or bundled")
    blend: float = Field(0, ge=0, lt=1, description="the share of blend_model in the final weights")
    blend_model: Path | None = Field(
        None, description="the model that model= was fine-tuned from [model= itself]"
    )
    preset: str | None = Field(None, description="a named set of the plugin's settings, such as small")
    minutes: float | None = Field(None, gt=0, description="a time budget for all training steps together")
    seed: int = Field(0, ge=0, description="decides the splits, the initial weights and the samples")
    validation: float = Field(
        0.1, ge=0, lt=1, description="the share of patients held out, if none is listed"
    )
    folds: int | None = Field(None, ge=2, description="cross-validate: train one model for each fold")
    fold: int | None = Field(None, ge=0, description="train only this one of the folds, counted from 0")
    balance: str | None = Field(None, description="a column whose values the splits keep in proportion")
    validations: int = Field(5, ge=1, le=100, description="how often the held-out cases are scored")
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="auto mixes in bfloat16 where the hardware has it"
    )
    checkpoint_seconds: float = Field(30, ge=0, description="the time between checkpoints")
    cache: Path | None = Field(None, description="a folder that keeps the prepared cases for later runs")
    name: str | None = Field(None, description="the model's name in its card and in results")
    data: str = Field("not stated", description="for the card: what the training data is, with its licence")
    licence: str = Field("not stated", description="for the card: the model's licence")
    demo: bool = Field(False, description="for the card: the model may run only on the generated demo case")

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.fold is not None and self.fold >= (self.folds or 0):
            raise ValueError(f"fold={self.fold} needs folds= of at least {max(self.fold + 1, 2)}")
        if self.blend and not self.model:
            raise ValueError("blend= mixes a fine-tuned model with its start, so it needs model=")
        return self


@dataclass(frozen=True)
class Call:
    recipe: Recipe
    options: TrainSettings
    job: Job
    """Reads the recipe's inputs, and holds the methods of its slots."""
    command: str
    ancestor: Model | None
    """What the result is blended with."""


def reader(recipe: type[Recipe]) -> type[Pipeline]:
    """A recipe's inputs, slots and settings as a pipeline, so that the engine checks and reads them."""

    class Reader(Pipeline):
        name, inputs, slots, Settings = recipe.name, recipe.inputs, recipe.slots, recipe.Settings

        def run(self, case: Case) -> Result:
            raise NotImplementedError("a reader only reads")

    return Reader


def pipeline_keys(engine: Engine, pipeline: type[Pipeline], given: Mapping[str, Any]) -> dict[str, str]:
    """The keys of a pipeline that apply to a whole list of cases."""
    keys = engine.describe(pipeline, **given)
    return {key: text for key, text in keys.items() if key not in (*pipeline.inputs, "out", "report")}


def train_keys(engine: Engine, recipe: type[Recipe], given: Mapping[str, Any]) -> dict[str, str]:
    own = TrainSettings.describe()
    return own | pipeline_keys(engine, reader(recipe), given) | own


def check_call(engine: Engine, plugin: str, values: Mapping[str, Any]) -> Call:
    recipe: type[Recipe] = engine.registry.find("recipe", plugin)
    given = dict(values)
    if (preset := given.get("preset")) is not None:
        if preset not in recipe.presets:
            raise unknown("preset", str(preset), recipe.presets)
        given = {**recipe.presets[preset], **given}
    check_keys(given, train_keys(engine, recipe, given))
    options = pick(TrainSettings, given)
    own = TrainSettings.model_fields
    job = engine.prepare(reader(recipe), **{key: value for key, value in given.items() if key not in own})
    folder = recipe.bundled if given.get("model") == "bundled" and recipe.bundled else options.model
    start = Model(folder, recipe.name) if folder else None
    ancestor = Model(options.blend_model, recipe.name) if options.blend_model else start
    parent = start and (start.card.training.get("fine_tuned_from") or {}).get("model_sha256")
    if start and ancestor and ancestor.sha256 not in (start.sha256, parent):
        raise UsageError(f"blend_model={options.blend_model}: model= was not fine-tuned from it")
    command = _command(plugin, values, job)
    return Call(recipe(job.settings, start), options, job, command, ancestor if options.blend else None)


def _command(plugin: str, values: Mapping[str, Any], job: Job) -> str:
    owners = {"": job.settings} | {f"{slot}.": method.settings for slot, method in job.methods.items()}
    paths = {
        prefix + key for prefix, owner in owners.items() for key, value in owner if isinstance(value, Path)
    }
    hidden = dict.fromkeys(paths, "PATH") | PLACEHOLDERS | {"series": "SERIES"}
    words = [
        f"{key}={value if value == 'bundled' else hidden.get(key, value)}"
        for key, value in values.items()
        if key not in ("data", "licence")
    ]
    return shlex.join(["medengine", "train", f"plugin={plugin}", *words])
