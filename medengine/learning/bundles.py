"""Running a MONAI bundle's network on one scan. It needs the `monai` extra."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from medengine import io
from medengine.errors import InputError, UsageError
from medengine.grid import Array, Grid
from medengine.image import Image
from medengine.io.files import existing, read_text, reading
from medengine.io.nifti import swap_convention
from medengine.learning.bundle_config import vetted
from medengine.learning.cache import content
from medengine.learning.examples import structure_codes

if TYPE_CHECKING:
    import torch


class Bundle:
    """Its own preprocessing, network and inferer. Its metadata says which channel is which structure."""

    def __init__(self, folder: Path, structures: io.Structures) -> None:
        if importlib.util.find_spec("monai") is None:
            raise UsageError("a MONAI bundle needs MONAI: pip install monai")
        self.folder = existing(folder)
        self._config = self._first(
            "configs/inference.json", "configs/inference.yaml", "configs/inference.yml"
        )
        self._weights = self._first("models/model.safetensors", "models/model.pt")
        metadata = self._first("configs/metadata.json")
        with reading(metadata, "a bundle's metadata that names its output channels"):
            output = next(iter(json.loads(read_text(metadata))["network_data_format"]["outputs"].values()))
            codes = structure_codes(output["channel_def"], structures, metadata)
        self.channels = {name: channel for channel, name in codes.items()}

    def _first(self, *names: str) -> Path:
        if path := next((self.folder / name for name in names if (self.folder / name).is_file()), None):
            return path
        raise InputError(f"{self.folder}: is not a MONAI bundle, since it has no {' or '.join(names)}")

    @functools.cached_property
    def sha256(self) -> str:
        hashes = [content(self._config), content(self._weights.parent), self.channels]
        return hashlib.sha256(json.dumps(hashes).encode()).hexdigest()

    @functools.cached_property
    def _parts(self) -> Mapping[str, Any]:
        from monai.bundle import ConfigParser

        with reading(self._config, "a bundle's inference configuration"):
            config = ConfigParser.load_config_file(self._config)
            roots = {"network": "network_def" if "network_def" in config else "network"}
            roots |= {"preprocessing": "preprocessing", "inferer": "inferer"}
            roots |= {"file": "modelname"} if "modelname" in config else {}
            parser = ConfigParser(vetted(config, list(roots.values()), self._config), globals=False)
            parts = {name: parser.get_parsed_content(root) for name, root in roots.items()}
        weights = self._weights.with_name(parts.get("file", self._weights.name))
        with reading(weights, "weights alone, for the bundle's network"):
            parts["network"].eval().load_state_dict(_read_weights(weights))
        steps = (config.get("postprocessing") or {}).get("transforms", ())
        parts["sigmoid"] = any(step.get("sigmoid") is True for step in steps if isinstance(step, dict))
        return parts | {"key": config.get("image_key", "image")}

    def probabilities(
        self, scan: Image, device: torch.device, bounds_mm: Array | None = None
    ) -> dict[str, Image]:
        """By structure, within a world box. The crop follows the preprocessing, which sees the whole scan."""
        import torch
        from monai.data import MetaTensor

        parts, as_ras = self._parts, scan.upright()[:, ::-1, ::-1]
        voxels = torch.from_numpy(as_ras.array.T.astype(np.float32))[None]
        affine = torch.from_numpy(swap_convention(as_ras.grid.affine))
        network = parts["network"].to(device)
        with reading(self._config, "a bundle that runs on one 3D scan"), torch.no_grad():
            x = parts["preprocessing"]({parts["key"]: MetaTensor(voxels, affine=affine)})[parts["key"]]
            grid = Grid(x.shape[:0:-1], swap_convention(x.affine.numpy()))
            box = grid.box_around(grid.bounds_mm if bounds_mm is None else bounds_mm)
            crop, grid = x.as_tensor()[None, :, *reversed(box)].to(device), grid[box]
            found = parts["inferer"](crop, lambda part: self._wanted(network(part)))
            arrays = found[0].permute(0, 3, 2, 1).contiguous().cpu().numpy()
            return {name: Image(array, grid) for name, array in zip(self.channels, arrays, strict=True)}

    def _wanted(self, output: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
        """Taken from each window, so that a network with a hundred classes needs no more memory."""
        logits = output[0] if isinstance(output, Sequence) else output
        if logits.shape[1] == len(self.channels) == 1:
            return logits.sigmoid()
        shares = logits.sigmoid() if self._parts["sigmoid"] else logits.softmax(dim=1)
        return shares[:, list(self.channels.values())]


def _read_weights(path: Path) -> Any:
    """Of `model.pt`, torch's restricted reader takes the tensors and refuses every other object."""
    import safetensors.torch
    import torch

    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    stored = torch.load(path, "cpu", weights_only=True)
    return stored.get("model", stored)
