"""Deformable registration by DEEDS, shape registration of two masks, and `medengine register`."""

from medengine import Pipeline, Registrar, hookimpl
from medengine_registration.deeds import Deeds
from medengine_registration.pipeline import Register
from medengine_registration.shape import Shape

API_VERSION = 1


@hookimpl
def medengine_registration() -> list[type[Registrar]]:
    return [Deeds, Shape]


@hookimpl
def medengine_pipeline() -> list[type[Pipeline]]:
    return [Register]
