"""Every hook. A plugin is a module in the `medengine` entry-point group that implements some of them.

Each hook returns classes. All plugins are imported on every run, so import torch inside methods.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from medengine.learning import Recipe
    from medengine.pipeline import Pipeline
    from medengine.stages import Measurer, Registrar, Segmenter

API_VERSION = 1
"""A plugin states the version that it was written for as `API_VERSION` in its module."""

hookspec = pluggy.HookspecMarker("medengine")
hookimpl = pluggy.HookimplMarker("medengine")


@hookspec
def medengine_segmentation() -> Iterable[type[Segmenter]]:  # type: ignore[empty-body]
    """Methods that take named images and return named labels, with probabilities if they have them."""


@hookspec
def medengine_registration() -> Iterable[type[Registrar]]:  # type: ignore[empty-body]
    """Methods that take two images and optional masks and return a fixed-to-moving transform."""


@hookspec
def medengine_measurement() -> Iterable[type[Measurer]]:  # type: ignore[empty-body]
    """Methods that take labels and images and return values and tables."""


@hookspec
def medengine_pipeline() -> Iterable[type[Pipeline]]:  # type: ignore[empty-body]
    """Pipelines for `medengine run plugin=NAME`."""


@hookspec
def medengine_recipe() -> Iterable[type[Recipe]]:  # type: ignore[empty-body]
    """Recipes for `medengine train plugin=NAME` and `medengine evaluate plugin=NAME`."""
