"""One case under evaluation, as a recipe's `score` sees it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from medengine.image import Image, Labels
from medengine.learning.metrics import dice, hausdorff_mm
from medengine.learning.truth import on_grid

if TYPE_CHECKING:
    from medengine.job import Job
    from medengine.learning.examples import Example
    from medengine.learning.models import Model
    from medengine.report import Section
    from medengine.result import Result, Table


@dataclass(frozen=True)
class Summary:
    tables: Mapping[str, Table] = field(default_factory=dict)
    """Each is printed, shown in the report and written as NAME.csv."""
    sections: Sequence[Section] = ()


@dataclass
class Trial:
    example: Example
    images: Mapping[str, Image]
    """The case's inputs, by column."""
    truth: Mapping[str, Labels]
    """By label column; the vote, where there are several raters."""
    model: Model | None
    """The given model; after cross-validation, the fold that held this case out."""
    job: Callable[..., Job]
    """The pipeline with the call's settings, and any keywords in their place."""

    def run(self, inputs: Mapping[str, Any] | None = None, **settings: Any) -> Result:
        """Run the pipeline on the case's images, or on other `inputs`, with some settings changed."""
        job = self.job(**settings).with_inputs(**(self.images if inputs is None else inputs))
        return job.compute(job.read())

    @functools.cached_property
    def result(self) -> Result:
        """The pipeline's result with the call's own settings."""
        return self.run()

    def overlap(
        self, truth: Labels, result: Result | None = None, names: Iterable[str] | None = None
    ) -> dict[str, float | None]:
        """Dice and 95% Hausdorff distance of a result's mask. A failed case drew nothing: its Dice is 0."""
        mask = (result or self.result).images.get("mask")
        found = mask if isinstance(mask, Labels) else Labels(np.zeros_like(truth.array), truth.grid, {})
        truth = on_grid(truth, found.grid)
        scores = {}
        for name in truth.names if names is None else names:
            ours, theirs = found.select(name), truth.select(name)
            scores[f"{name}_dice"] = dice(ours.array, theirs.array)
            scores[f"{name}_hd95_mm"] = hausdorff_mm(ours, theirs)
        return scores
