"""A model is a folder: safetensors weights and a JSON card. Nothing in it is ever unpickled or run."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from medengine.errors import InputError
from medengine.io.files import existing, read_text, reading

if TYPE_CHECKING:
    from torch import nn

CARD = "card.json"
WEIGHTS = "weights.safetensors"

AnyModel = TypeVar("AnyModel", bound=BaseModel)
AnyModule = TypeVar("AnyModule", bound="nn.Module")


class Card(BaseModel):
    """What a model is and how it was made. It holds no paths and no case IDs."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    plugin: str
    name: str
    demo: bool = False
    """Whether it may run only on its plugin's generated case."""
    architecture: dict[str, dict[str, Any]]
    """By network name, what the plugin needs to build that network."""
    preprocessing: dict[str, Any] = {}
    labels: dict[str, int] = {}
    notes: dict[str, Any] = {}
    """Anything else that the plugin wants to know when it runs the model."""
    training: dict[str, Any] = {}
    licence: str = "not stated"
    scores: dict[str, Any] = {}
    command: str = ""


class Model:
    """A model folder of a plugin. Opening it reads only the card, so it does not import torch."""

    def __init__(self, folder: Path, plugin: str) -> None:
        self.folder = existing(folder)
        for name in (CARD, WEIGHTS):
            if not (self.folder / name).is_file():
                raise InputError(f"{folder}: is not a model folder, since it has no {name}")
        try:
            self.card = Card.model_validate_json(read_text(self.folder / CARD))
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join([*map(str, first["loc"]), first["msg"]])
            raise InputError(f"{self.folder / CARD}: is not a model card of format 1 ({cause})") from None
        if self.card.plugin != plugin:
            raise InputError(f"{folder}: is a model for plugin={self.card.plugin}, not plugin={plugin}")

    @functools.cached_property
    def sha256(self) -> str:
        """Of the weights and all that the card says about running them."""
        running = self.card.model_dump_json(include={"architecture", "preprocessing", "labels", "notes"})
        with reading(self.folder / WEIGHTS, "a safetensors file"):
            return hashlib.sha256((self.folder / WEIGHTS).read_bytes() + running.encode()).hexdigest()

    def provenance(self) -> dict[str, Any]:
        mark = {"demo_model": True} if self.card.demo else {}
        return {"model": self.card.name, "model_sha256": self.sha256, **mark}

    def read(self, part: Literal["preprocessing", "notes"], kind: type[AnyModel]) -> AnyModel:
        """A part of the card, checked against the plugin's own class for it."""
        try:
            return kind.model_validate(getattr(self.card, part))
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{self.folder}: the card's {part} has a wrong {key}") from None

    def load(self, name: str, build: Callable[[Mapping[str, Any]], AnyModule]) -> AnyModule:
        """The network `name`, made by `build` from its entry in the card's architecture, with its weights."""
        from safetensors.torch import load_file

        if name not in self.card.architecture:
            held = ", ".join(self.card.architecture)
            raise InputError(f"{self.folder}: holds no network named {name}, only {held}")
        with reading(self.folder / CARD, "the card of a known architecture"):
            network = build(self.card.architecture[name])
        with reading(self.folder / WEIGHTS, "the weights that the card describes"):
            stored = load_file(self.folder / WEIGHTS)
            own = {key.removeprefix(f"{name}/"): stored[key] for key in stored if key.startswith(f"{name}/")}
            network.load_state_dict(own)
        if not all(value.isfinite().all() for value in own.values()):
            raise InputError(f"{self.folder / WEIGHTS}: holds weights that are not finite")
        return network


def write_model(folder: Path, card: Card, networks: Mapping[str, nn.Module]) -> None:
    """Write the two files into an existing folder. Kernels are stored as float16."""
    from safetensors.torch import save

    tensors = {
        f"{name}/{key}": (value.half() if value.ndim > 1 and value.is_floating_point() else value.clone())
        for name, network in networks.items()
        for key, value in network.state_dict().items()
    }
    (folder / WEIGHTS).write_bytes(save({key: value.cpu().contiguous() for key, value in tensors.items()}))
    (folder / CARD).write_text(card.model_dump_json(indent=1) + "\n", encoding="utf-8")
