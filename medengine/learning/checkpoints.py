"""All that a killed run needs to go on, in one safetensors file that is replaced whole."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor, nn
from torch.optim import Optimizer

from medengine.io.files import reading, writing


@dataclass
class History:
    """How far a task has come."""

    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    sample_seconds: float = 0.0
    step_seconds: float = 0.0
    """Of whole steps, samples included; `seconds` also counts validation and checkpoints."""
    curve: list[dict[str, Any]] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)


Checkpoint = tuple[History, dict[str, Tensor]]


def save(
    path: Path, history: History, networks: Mapping[str, nn.Module], optimisers: Mapping[str, Optimizer]
) -> None:
    tensors = nn.ModuleDict(networks).state_dict(prefix="networks/")
    for name, optimiser in optimisers.items():
        for index, state in optimiser.state_dict()["state"].items():
            kept = {key: value for key, value in state.items() if isinstance(value, Tensor)}
            tensors |= {f"optimisers/{name}/{index}/{key}": value for key, value in kept.items()}
    copies = {key: value.cpu().contiguous().clone() for key, value in tensors.items()}
    with writing(path) as file:
        file.write(safetensors.torch.save(copies, {"history": json.dumps(asdict(history))}))


def read(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    with reading(path, "a checkpoint"), safetensors.safe_open(path, "pt") as file:
        history = History(**json.loads(file.metadata()["history"]))
        return history, {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118


def restore(
    tensors: Mapping[str, Tensor], networks: Mapping[str, nn.Module], optimisers: Mapping[str, Optimizer]
) -> None:
    nn.ModuleDict(networks).load_state_dict(_under(tensors, "networks/"))
    for name, optimiser in optimisers.items():
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        state: dict[int, dict[str, Tensor]] = {}
        for path, value in _under(tensors, f"optimisers/{name}/").items():
            index, key = path.split("/")
            # Fused optimisers take their state to be laid out as the parameter is.
            like = parameters[int(index)].detach()
            laid_out = like.clone().copy_(value) if value.shape == like.shape else value
            state.setdefault(int(index), {})[key] = laid_out
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})


def _under(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
