"""What training leaves: a model folder with its card and learning curves, and one inside for each fold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medengine import io, report
from medengine._version import VERSION
from medengine.learning.models import Card, write_model
from medengine.learning.splits import Split, by_patient

if TYPE_CHECKING:
    from torch import nn

    from medengine.learning.calls import Call
    from medengine.learning.checkpoints import History


@dataclass
class Outcome:
    fold: int | None
    split: Split
    hardware: Mapping[str, Any]
    networks: dict[str, nn.Module] = field(default_factory=dict)
    architecture: dict[str, dict[str, Any]] = field(default_factory=dict)
    histories: dict[str, History] = field(default_factory=dict)


def columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Rows as a table; a cell that a row lacks is None."""
    return {key: [row.get(key) for row in rows] for key in dict.fromkeys(key for row in rows for key in row)}


def write_outcomes(folder: Path, call: Call, outcomes: Sequence[Outcome]) -> None:
    """With several folds, the folder itself holds the first, so that it runs like any model."""
    _write(folder, call, outcomes[0])
    if len(outcomes) == 1:
        return
    rows = []
    for outcome in outcomes:
        (inner := folder / f"fold-{outcome.fold}").mkdir()
        _write(inner, call, outcome)
        where = {"fold": outcome.fold, "validation_cases": len(outcome.split.validation)}
        rows += [where | {"network": name} | history.scores for name, history in outcome.histories.items()]
    io.write_table(folder / "folds.csv", columns(rows))


def _write(folder: Path, call: Call, outcome: Outcome) -> None:
    write_model(folder, _card(call, outcome), outcome.networks)
    rows = [{"network": name} | row for name, history in outcome.histories.items() for row in history.curve]
    io.write_table(folder / "curves.csv", columns(rows))
    (folder / "curves.html").write_text(report.page("Learning curves", _curves(outcome)), encoding="utf-8")


def _curves(outcome: Outcome) -> Iterator[report.Section]:
    from medengine.learning.plots import learning_curves

    for name, history in outcome.histories.items():
        yield report.Section(name, learning_curves(columns(history.curve)))


def _card(call: Call, outcome: Outcome) -> Card:
    options, start, split = call.options, call.recipe.start, outcome.split
    earlier = start.card.training if start else {}
    training = {
        "data": options.data,
        "cases": len(split.cases),
        "patients": len(by_patient(split.cases)),
        "validation_cases": len(split.validation),
        "fold": outcome.fold,
        "fine_tuned_from": start
        and start.provenance() | {key: earlier.get(key) for key in ("data", "method")},
        "settings": call.job.fingerprint()["settings"] | {"seed": options.seed},
        "medengine": VERSION,
        **outcome.hardware,
        "networks": {name: _effort(history) for name, history in outcome.histories.items()},
        "fitted_scans": sorted({*earlier.get("fitted_scans", ()), *(case.scan for case in split.cases)}),
        "validation_scans": sorted(case.scan for case in split.validation),
    }
    scores = {name: history.scores for name, history in outcome.histories.items() if history.scores}
    return Card(
        plugin=call.recipe.name,
        name=options.name or f"{call.recipe.name}-{'-'.join(outcome.networks)}",
        demo=options.demo,
        architecture=outcome.architecture,
        training=training,
        licence=options.licence,
        scores={"validation": scores} if scores else {},
        command=call.command,
        **call.recipe.card(split.cases),
    )


def _effort(history: History) -> dict[str, float]:
    return {
        "steps": history.step,
        "minutes": round(history.seconds / 60, 2),
        "step_seconds": round(history.step_seconds / history.step, 4),
        "sample_share": round(history.sample_seconds / history.step_seconds, 3),
    }
