"""Pancreatic tumours on two-phase CT by an ensemble of alignments (Xia et al. 2020)."""

from medengine import Measurer, Pipeline, Segmenter, hookimpl
from medengine.learning import Recipe
from medengine_pdac.duct import DuctSweep
from medengine_pdac.pipeline import Pdac
from medengine_pdac.segmenter import Alignment
from medengine_pdac.training.recipe import PdacRecipe

API_VERSION = 1


@hookimpl
def medengine_pipeline() -> list[type[Pipeline]]:
    return [Pdac]


@hookimpl
def medengine_segmentation() -> list[type[Segmenter]]:
    return [Alignment]


@hookimpl
def medengine_measurement() -> list[type[Measurer]]:
    return [DuctSweep]


@hookimpl
def medengine_recipe() -> list[type[Recipe]]:
    return [PdacRecipe]
