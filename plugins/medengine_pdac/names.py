"""The labels and the paper's variants."""

from typing import Literal, get_args

LABELS = {"pancreas": 1, "duct": 2, "tumour": 3}
CLASSES = 1 + len(LABELS)

Variant = Literal["single", "none", "early", "late", "slow", "ensemble"]
VARIANTS: tuple[str, ...] = get_args(Variant)
NETWORKS = VARIANTS[:-1]
MEMBERS = ("early", "late", "slow")
READS = {
    "single": ("venous",),
    "none": ("venous", "arterial"),
    "early": ("venous", "aligned"),
    "late": ("venous", "arterial"),
    "slow": ("venous", "arterial"),
}
"""Each network's input channels. `aligned` is the arterial phase after registration."""


def networks_of(variant: str) -> tuple[str, ...]:
    return {"ensemble": MEMBERS, "all": NETWORKS}.get(variant, (variant,))
