"""The sequences, the labels, and how a model names its networks."""

import math

from medengine import io

SEQUENCES = ("t2", "adc", "dwi")
CLASSES = ("non_aggressive", "aggressive")
LABELS = {"gland": 1, "non_aggressive": 2, "aggressive": 3}
# Whatever its values 1 to 3 mean, all of a mask is gland. So a result's mask, or a zonal one, can be given.
GLAND = io.Structures(
    {"gland": ("prostate", "whole_gland"), **dict.fromkeys(CLASSES, ())}, (LABELS,), minor_share=math.inf
)


def combination(text: str) -> str:
    """A set of sequences, such as `DWI+ADC`, in its one spelling: `adc+dwi`."""
    named = {part.strip() for part in text.casefold().split("+")}
    if not named <= set(SEQUENCES):
        raise ValueError("join t2, adc or dwi with +, as in adc+dwi")
    return "+".join(name for name in SEQUENCES if name in named)


def gland_network(sequence: str) -> str:
    return f"gland_{sequence}"


def patch_network(sequences: str, pixels: int) -> str:
    return f"lesions_{sequences}_{pixels}"
