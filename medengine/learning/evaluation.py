"""`medengine.evaluate`: a pipeline's results against labels, per case and overall."""

from __future__ import annotations

import functools
import json
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from medengine import io, report
from medengine.engine import Engine
from medengine.errors import InputError
from medengine.learning import progress
from medengine.learning.cache import scan_digest
from medengine.learning.calls import pipeline_keys
from medengine.learning.examples import Example, check_files, find_examples
from medengine.learning.metrics import estimate
from medengine.learning.models import CARD, Model
from medengine.learning.outcome import columns
from medengine.learning.recipe import Recipe
from medengine.learning.trial import Summary, Trial
from medengine.learning.truth import pairwise_dice, read_raters, vote
from medengine.result import plain
from medengine.settings import Settings, check_keys, pick, with_config

if TYPE_CHECKING:
    from medengine.result import Table

Row = dict[str, Any]


class EvaluateSettings(Settings):
    cases: Path = Field(description="a case list, or a Decathlon or nnU-Net folder")
    out: Path | None = Field(None, description="the folder for the tables and the report")
    split: Literal["train", "validation", "test", "all"] | None = Field(
        None, description="train, validation, test or all [test, if any case is in it and there are no folds]"
    )


@dataclass(frozen=True)
class Evaluation:
    tables: Mapping[str, Table]
    """`cases`, `overall`, `raters` if there are several, and the plugin's own."""
    warnings: Sequence[str]
    folder: Path | None

    @property
    def failed(self) -> bool:
        return "failed" in list(self.tables["cases"]["status"])


def evaluate_keys(engine: Engine, recipe: type[Recipe], given: Mapping[str, Any]) -> dict[str, str]:
    running = pipeline_keys(engine, engine.registry.find("pipeline", recipe.name), given)
    return EvaluateSettings.describe() | recipe.EvaluationSettings.describe() | running


def evaluate(plugin: str, /, *, plugins: Iterable[object] = (), **values: Any) -> Evaluation:
    """Score a pipeline, as in `evaluate("aorta", cases="cases.csv", model="model", out="scores")`."""
    engine, given = Engine(plugins=plugins), with_config(values)
    kind: type[Recipe] = engine.registry.find("recipe", plugin)
    check_keys(given, evaluate_keys(engine, kind, given))
    options, recipe = pick(EvaluateSettings, given), kind(pick(kind.EvaluationSettings, given))
    own = EvaluateSettings.describe() | kind.EvaluationSettings.describe()
    scorer = Scorer(engine, recipe, {key: value for key, value in given.items() if key not in own})
    examples = _chosen(find_examples(options.cases, recipe), options, folds=len(scorer.models) > 1)
    check_files(examples, recipe, need_labels=recipe.needs_labels())
    inputs = [options.cases, *(model.folder for model in scorer.models)]
    inputs += [path for example in examples for path in example.paths.values()]
    if options.out:
        io.check_replaceable(options.out, inputs)
    recipe.check(examples)
    rows = [scorer.score(example) for example in progress.counted(examples, "evaluating")]
    summary = recipe.summarise(rows) or Summary()
    cases = columns([{key: value for key, value in row.items() if not key.startswith("_")} for row in rows])
    tables = {"cases": cases, "overall": overall(cases, [row["_patient"] for row in rows]), **summary.tables}
    tables |= {"raters": columns(scorer.agreement)} if scorer.agreement else {}
    evaluation = Evaluation(tables, _warnings(rows), options.out)
    if options.out:
        with io.whole_folder(options.out, inputs) as folder:
            _write(folder, evaluation, summary.sections, {"plugin": plugin, **scorer.job.fingerprint()})
    return evaluation


class Scorer:
    """Runs the pipeline on one labelled case after another."""

    def __init__(self, engine: Engine, recipe: Recipe, settings: Mapping[str, Any]) -> None:
        self.recipe, self.agreement = recipe, list[Row]()
        self._prepare = functools.partial(engine.prepare, recipe.name, **settings)
        self.job = self._prepare()
        self._given = "model" in settings
        folder = Path(settings["model"]).expanduser() if self._given else recipe.bundled
        folders = (sorted(folder.glob("fold-*")) or [folder]) if folder else []
        self.models = [Model(one, recipe.name) for one in folders if (one / CARD).is_file()]

    def score(self, example: Example) -> Row:
        row: Row = {"case": example.case, "_patient": example.values.get("patient", example.case)}
        try:
            trial, seen = self._trial(example)
            scores = self.recipe.score(trial)
            flags = "; ".join(flag.code for flag in trial.result.flags)
        except InputError as error:
            return row | {"status": "failed", "flags": "unreadable", "_error": str(error)}
        return row | {"status": trial.result.status, "flags": flags, "trained_on": seen, **scores}

    def _trial(self, example: Example) -> tuple[Trial, bool | None]:
        """Also tells whether the model was fitted to this scan, if its card knows."""
        scan = scan_digest(example, self.recipe)
        holding = (one for one in self.models if scan in one.card.training.get("validation_scans", ()))
        model = next(holding, self.models[0] if self.models else None)
        job = functools.partial(self._prepare, model=model.folder) if model and self._given else self._prepare
        paths = {key: example.paths[key] for key in self.recipe.inputs if key in example.paths}
        images = self.job.with_inputs(**paths).read().inputs
        raters = read_raters(example, self.recipe, images, self.job.options.label)
        for labels in raters.values():
            for name in dict.fromkeys(name for rater in labels for name in rater.names):
                self.agreement += [
                    {"case": example.case, "structure": name, "raters": f"{one} and {other}", "dice": score}
                    for (one, other), score in pairwise_dice(labels, name).items()
                ]
        # The offset is in the images now, and must not be added again when they are run.
        job = functools.partial(job, hu_offset=0, label=None)
        trial = Trial(
            example, images, {column: vote(labels) for column, labels in raters.items()}, model, job
        )
        in_use = model and any(
            model.sha256 in method.provenance().values() for method in job().methods.values()
        )
        fitted = model.card.training.get("fitted_scans") if model and in_use else None
        return trial, None if fitted is None else scan in fitted


def _chosen(examples: Sequence[Example], options: EvaluateSettings, *, folds: bool) -> list[Example]:
    has_test = any(example.split == "test" for example in examples)
    split = options.split or ("test" if has_test and not folds else "all")
    if not (chosen := [example for example in examples if split in ("all", example.split)]):
        raise InputError(f"{options.cases}: no case is in the {split} split")
    return chosen


def overall(cases: Table, patients: Sequence[str]) -> Table:
    """The mean of each numeric column, with its 95% confidence interval and its range."""
    rows = []
    for name, column in cases.items():
        known = [value for value in column if value is not None and value == value]
        if known and all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in known):
            mean = estimate(column, patients=patients)
            spread = {"ci95_low": mean.low, "ci95_high": mean.high, "min": min(known), "max": max(known)}
            rows.append({"score": name, "cases": mean.count, "mean": mean.value} | spread)
    return columns(rows) or {"score": []}


def _warnings(rows: Sequence[Row]) -> list[str]:
    lines = []
    if seen := sum(bool(row.get("trained_on")) for row in rows):
        lines.append(f"the model was trained on {seen} of these {len(rows)} scans, so the scores flatter it")
    if failed := sum(row["status"] == "failed" for row in rows):
        lines.append(f"{failed} of {len(rows)} cases failed; each score says how many cases it is of")
    return lines + [f"case {row['case']}: {row['_error']}" for row in rows if "_error" in row]


def _write(folder: Path, evaluation: Evaluation, sections: Sequence[report.Section], provenance: Row) -> None:
    tables = {name: plain(table, name, {}) for name, table in evaluation.tables.items()}
    for name, table in tables.items():
        io.write_table(folder / f"{name}.csv", table)
    # The lines about single cases name their files.
    notes = [line for line in evaluation.warnings if not line.startswith("case ")]
    record = {"warnings": notes, "tables": tables, "provenance": plain(provenance, "provenance", {})}
    (folder / "evaluation.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
    shown = {name: report.Section(name.capitalize(), report.table(table)) for name, table in tables.items()}
    per_case = shown.pop("cases")
    parts = [*(report.Section("Warning", note) for note in notes), *shown.values(), *sections, per_case]
    page = report.page(f"{provenance['plugin']} evaluation", parts)
    (folder / "report.html").write_text(page, encoding="utf-8")
