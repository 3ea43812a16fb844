"""The gland, and lesions by aggressiveness, on prostate MRI (Sanyal et al. 2020)."""

from medengine import Measurer, Pipeline, Segmenter, hookimpl
from medengine.learning import Recipe

API_VERSION = 1


@hookimpl
def medengine_pipeline() -> list[type[Pipeline]]:
    from medengine_prostate.pipeline import Prostate

    return [Prostate]


@hookimpl
def medengine_segmentation() -> list[type[Segmenter]]:
    from medengine_prostate.segmenters import GlandNetworks, PatchNetworks

    return [GlandNetworks, PatchNetworks]


@hookimpl
def medengine_measurement() -> list[type[Measurer]]:
    from medengine_prostate.intensities import Intensities

    return [Intensities]


@hookimpl
def medengine_recipe() -> list[type[Recipe]]:
    from medengine_prostate.training.recipe import ProstateRecipe

    return [ProstateRecipe]
