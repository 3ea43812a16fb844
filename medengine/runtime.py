"""Where a job computes."""

import os
from typing import TYPE_CHECKING

from pydantic import Field, field_validator

from medengine.errors import UsageError
from medengine.settings import Settings

if TYPE_CHECKING:
    import torch


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runtime(Settings):
    device: str = Field("auto", description="auto, cpu or cuda[:N]")
    threads: int = Field(default_factory=usable_cores, ge=1, le=1024, description="CPU threads [all cores]")

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if device not in ("auto", "cpu", "cuda") and not device.removeprefix("cuda:").isdecimal():
            raise ValueError("use auto, cpu, cuda or cuda:N")
        return f"cuda:{device}" if device.isdecimal() else device

    @property
    def kernel_device(self) -> str:
        """Where resampling and the sweep run. They take milliseconds, so `auto` does not start a GPU."""
        return "cpu" if self.device == "auto" else self.device

    def check(self) -> None:
        """Refuse a GPU that cannot be used."""
        if self.kernel_device != "cpu":
            self.torch_device()

    def torch_device(self) -> "torch.device":
        """Import torch, give it the thread count and return the device for tensors."""
        import torch

        from medengine import ops

        torch.set_num_threads(self.threads)
        if self.device == "auto":
            return torch.device("cuda" if torch.cuda.is_available() and ops.backends()["cuda"] else "cpu")
        device = torch.device(self.device)
        if device.type == "cuda":
            ops.require_cuda()
            if (device.index or 0) >= (found := torch.cuda.device_count()):
                raise UsageError(
                    f"device={self.device}: torch {torch.__version__} sees {found} GPUs; "
                    "it needs an NVIDIA driver and a CUDA build of torch, or use device=cpu"
                )
        return device
