"""The processes that torchrun started, or this one alone."""

from __future__ import annotations

import datetime
import importlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed

from medengine.runtime import Runtime

# The others wait while the first process validates, or while one prepares a cohort.
PATIENCE = datetime.timedelta(hours=12)

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that reports and writes."""
        return self.rank == 0

    def from_leader(self, value: Value) -> Value:
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def average(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its mean over the processes, in one exchange."""
        if self.size == 1:
            return
        parts = list(tensors)
        flat = torch.cat([part.flatten() for part in parts])
        distributed.all_reduce(flat)
        for part, total in zip(parts, flat.split([part.numel() for part in parts]), strict=True):
            part.copy_(total.view(part.shape) / self.size)


@contextmanager
def join(runtime: Runtime) -> Iterator[Team]:
    device = runtime.torch_device()
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield Team(device)
        return
    if "threads" not in runtime.model_fields_set:
        torch.set_num_threads(max(runtime.threads // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1))
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    # Optimisers import this. Imported later, it holds on to the process group, whose threads then outlive
    # `destroy_process_group` and can abort the process as it exits.
    importlib.import_module("torch._dynamo")
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
