"""How many processes a machine runs, and what each gets of it."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from medengine.runtime import usable_cores

WORKERS_PER_GPU = 4
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Share:
    threads: int
    gpu: str | None = None


@dataclass(frozen=True)
class Machine:
    cores: int
    memory_gb: float
    gpus: tuple[str, ...] = ()

    @classmethod
    def here(cls, device: str) -> "Machine":
        """Within the limits of a container or a batch job. `cuda:N` leaves no GPU to choose."""
        quotas = [int(quota) / int(period) for quota, period in _limits("cpu.max")]
        sizes = [int(size) for (size,) in _limits("memory.max") + _limits("memory.limit_in_bytes", "memory")]
        return cls(
            max(1, int(min([usable_cores(), *quotas]))),
            min([psutil.virtual_memory().available, *sizes]) / 1e9,
            _gpus() if device in ("auto", "cuda") else (),
        )

    def shares(self, worker_memory_gb: float, workers: int | None, threads: int | None) -> list[Share]:
        """A process for each core is quickest. Where memory or GPUs allow fewer, they share the cores out."""
        limits = [self.cores // (threads or 1), int(self.memory_gb // worker_memory_gb)]
        count = workers or max(1, min(limits + ([WORKERS_PER_GPU * len(self.gpus)] if self.gpus else [])))
        threads = threads or max(1, self.cores // count)
        return [Share(threads, self.gpus[at % len(self.gpus)] if self.gpus else None) for at in range(count)]


def _limits(name: str, controller: str = "") -> list[list[str]]:
    """The limits on this process's control group and those above it. Version 1 names a controller."""
    found = []
    with suppress(OSError, KeyError):
        groups = dict(line.split(":", 2)[1:] for line in OWN_CGROUPS.read_text().splitlines())
        group = Path(groups[controller].lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError):
                found.append((CGROUPS / controller / folder / name).read_text().split())
    return [words for words in found if words and words[0].isdecimal()]


def _gpus() -> tuple[str, ...]:
    """Asked of the driver's tool, so that this process need not import torch."""
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        present = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return ()
    from medengine import ops

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(present)).split(",")
    return tuple(gpu for gpu in visible if gpu not in ("", "-1")) if ops.backends()["cuda"] else ()
