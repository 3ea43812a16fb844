"""`medengine.train`: from a list of labelled cases to a model folder."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medengine import io
from medengine.engine import Engine
from medengine.errors import InputError
from medengine.learning import progress, splits
from medengine.learning.cache import Prepared, digest, prepare_all, scan_digest
from medengine.learning.calls import Call, check_call
from medengine.learning.examples import Example, check_files, find_examples
from medengine.learning.models import Model
from medengine.learning.outcome import Outcome, write_outcomes
from medengine.learning.workshop import workshop
from medengine.settings import with_config

if TYPE_CHECKING:
    from medengine.learning.checkpoints import History
    from medengine.learning.loop import Loop
    from medengine.learning.team import Team


def train(plugin: str, /, *, plugins: Iterable[object] = (), **values: Any) -> Model | None:
    """Train a plugin's networks, as in `train("aorta", cases="cases.csv", out="model", minutes=30)`.

    Keywords are the command line's keys. Under torchrun only the first process gets the model.
    """
    call = check_call(Engine(plugins=plugins), plugin, with_config(values))
    options, recipe = call.options, call.recipe
    examples = find_examples(options.cases, recipe)
    used = [example for example in examples if example.split != "test"]
    if not any(example.split == "train" for example in examples):
        raise InputError(f"{options.cases}: no case is in the train split")
    check_files(used, recipe)
    paths = [path for example in examples for path in example.paths.values()]
    others = options.cache, recipe.start.folder if recipe.start else None
    inputs = [options.cases, *paths, *filter(None, others)]
    io.check_replaceable(options.out, inputs)

    from medengine.learning.team import join

    with join(call.job.runtime) as team, workshop(options.out, owner=team.leads) as work:
        team.from_leader(None)
        cases = _prepare(call, examples, options.cache or work / "cache", team)
        chosen = _splits(call, cases)
        budget = (options.minutes or math.inf) * 60 / len(chosen)
        outcomes = [_fit(call, fold, split, budget, work, team) for fold, split in chosen.items()]
        if not team.leads:
            return None
        with io.whole_folder(options.out, inputs) as folder:
            write_outcomes(folder, call, outcomes)
    return Model(options.out, recipe.name)


def _prepare(call: Call, examples: Sequence[Example], cache: Path, team: Team) -> list[Prepared]:
    """Test cases are never opened, only hashed to see that they are not among the others."""
    used = [example for example in examples if example.split != "test"]
    cache.mkdir(parents=True, exist_ok=True)
    # Processes that share a disk start at different cases, and then find the rest done.
    first = len(used) * team.rank // team.size
    queue = progress.counted(used[first:] + used[:first], "preparing", shown=team.leads)
    cases = sorted(prepare_all(queue, call.recipe, call.job, cache), key=lambda case: case.example.case)
    known = [(case.example, case.identities) for case in cases]
    for example in examples:
        if "patient" in example.values:
            known.append((example, (f"patient {example.values['patient']}",)))
        if example.split == "test" and all(path.exists() for path in example.paths.values()):
            known.append((example, (scan_digest(example, call.recipe),)))
    splits.check_apart(known)
    return cases


def _splits(call: Call, cases: Sequence[Prepared]) -> Mapping[int | None, splits.Split]:
    options = call.options
    if options.folds is None:
        return {None: splits.hold_out(cases, options.validation, options.balance, options.seed)}
    folds = splits.k_folds(cases, options.folds, options.balance, options.seed)
    return {fold: split for fold, split in enumerate(folds) if options.fold in (None, fold)}


def _fit(
    call: Call, fold: int | None, split: splits.Split, seconds: float, work: Path, team: Team
) -> Outcome:
    """Train all tasks on one split. Time that a task leaves over goes to those after it."""
    from medengine.learning.loop import Loop, Plan, has_bfloat16
    from medengine.learning.task import Training

    options, recipe = call.options, call.recipe
    mixed = has_bfloat16(team.device) if options.precision == "auto" else options.precision == "bfloat16"
    data = [[case.folder.name for case in part] for part in (split.cases, split.validation)]
    run = digest([call.job.fingerprint(), data, options.seed, recipe.start and recipe.start.sha256])
    outcome = Outcome(fold, split, {"device": team.device.type, "processes": team.size, "bfloat16": mixed})
    tasks = list(recipe.tasks(split.cases))
    for index, task in enumerate(tasks):
        budget = max(seconds * task.share / sum(later.share for later in tasks[index:]), 1e-3)
        checkpoint = work / f"{run}-{task.name}.safetensors"
        plan = Plan(checkpoint, options.checkpoint_seconds, budget, options.validations, mixed)
        training = Training(
            split.cases, split.validation, team.device, options.seed, dict(outcome.networks), call.job.methods
        )
        loop = Loop(task, training, plan, team, recipe.start)
        outcome.networks[task.name] = _run(loop, task.name if fold is None else f"fold {fold}, {task.name}")
        if call.ancestor:
            loop.blend(call.ancestor, options.blend)
        outcome.architecture[task.name], outcome.histories[task.name] = dict(task.architecture), loop.history
        seconds -= min(loop.history.seconds, budget) if math.isfinite(budget) else 0
    return outcome


def _run(loop: Loop, title: str) -> Any:
    if loop.history.step and loop.team.leads:
        print(f"{title}: resuming after step {loop.history.step}", file=sys.stderr)
    with progress.bar(title, shown=loop.team.leads) as show:
        return loop.run(lambda history: show(history.progress, _status(history)))


def _status(history: History) -> str:
    latest = history.curve[-1] if history.curve else {}
    values = {key: value for key, value in latest.items() if key not in ("step", "seconds")}
    values |= {f"validation_{name}": score for name, score in history.scores.items()}
    return ", ".join([f"step {history.step}", *(f"{key} {value:.4g}" for key, value in values.items())])
