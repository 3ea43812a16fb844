"""Builds a network from its entry in a model's card."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from medengine.learning import UNet
from medengine_aorta.training.deepaaa import DeepAAA
from medengine_aorta.training.deepvox import Generator

BACKGROUND_LOGIT = 4.0
KINDS: dict[str, type[nn.Module]] = {"unet": UNet, "deepaaa": DeepAAA, "deepvox": Generator}


def build(architecture: Mapping[str, Any]) -> nn.Module:
    arguments = dict(architecture)
    network: Any = KINDS[arguments.pop("kind")](**arguments)
    # Nearly every voxel is background. Starting there spares the first few hundred steps.
    network.head.bias.data[0] = BACKGROUND_LOGIT
    return network
