"""Builds a network from its entry in a model's card."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from medengine.learning import UNet
from medengine_aorta.training.deepaaa import DeepAAA
from medengine_aorta.training.deepvox import Generator

KINDS: dict[str, type[nn.Module]] = {"unet": UNet, "deepaaa": DeepAAA, "deepvox": Generator}


def build(architecture: Mapping[str, Any]) -> nn.Module:
    arguments = dict(architecture)
    return KINDS[arguments.pop("kind")](**arguments)
