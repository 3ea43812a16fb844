"""PyRadiomics' features as a measurement method for any pipeline."""

from medengine import Measurer, hookimpl

API_VERSION = 1


@hookimpl
def medengine_measurement() -> list[type[Measurer]]:
    from medengine_radiomics.measurer import Radiomics

    return [Radiomics]
