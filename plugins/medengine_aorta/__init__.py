"""Thoracic aorta diameters on chest CT (Portugal et al. 2022)."""

from medengine import Measurer, Pipeline, Segmenter, hookimpl
from medengine.learning import Recipe

API_VERSION = 1


@hookimpl
def medengine_pipeline() -> list[type[Pipeline]]:
    from medengine_aorta.pipeline import Aorta

    return [Aorta]


@hookimpl
def medengine_segmentation() -> list[type[Segmenter]]:
    from medengine_aorta.bundle import MonaiBundle
    from medengine_aorta.segmenter import Network

    return [Network, MonaiBundle]


@hookimpl
def medengine_measurement() -> list[type[Measurer]]:
    from medengine_aorta.sweep import Sweep

    return [Sweep]


@hookimpl
def medengine_recipe() -> list[type[Recipe]]:
    from medengine_aorta.training.recipe import AortaRecipe

    return [AortaRecipe]
