"""The pancreas, its duct and tumours from a model folder: one of the paper's networks, or their ensemble."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

import medengine
from medengine import Flag, Image, InputError, Runtime, Segmentation, Segmenter, UsageError, learning
from medengine_pdac.names import LABELS, MEMBERS, NETWORKS, READS, Variant, networks_of
from medengine_pdac.preprocessing import Preprocessing, shared_grid

if TYPE_CHECKING:
    from medengine_pdac.drawing import Classifier

BUNDLED = Path(__file__).with_name("model")


@dataclass(frozen=True)
class Votes(Segmentation):
    variants: Mapping[str, Segmentation] = field(default_factory=dict)
    """What was drawn on the way: the chosen variant, and an ensemble's members."""
    draw_others: Callable[[], Mapping[str, Segmentation]] = dict
    """Runs the rest of the model's networks, which an evaluation compares."""


class Alignment(Segmenter):
    """Early, late and slow alignment and their vote, or one network, by overlapping windows."""

    name = "alignment"
    labels = ("pancreas",)
    """A model draws the duct and tumours only if it was trained on them."""

    class Settings(medengine.Settings):
        model: Path | None = Field(None, description="a model folder from medengine train")
        variant: Variant | None = Field(
            None, description="ensemble, early, late, slow, none or single [the model's ensemble or network]"
        )

    def __init__(self, settings: Any, runtime: Runtime) -> None:
        super().__init__(settings, runtime)
        self.model = learning.Model(settings.model or BUNDLED, "pdac")
        self.preprocessing = self.model.read("preprocessing", Preprocessing)
        card = self.model.card
        self.held = [name for name in NETWORKS if name in card.architecture]
        if not self.held or "pancreas" not in card.labels or not card.labels.items() <= LABELS.items():
            raise InputError(
                f"{self.model.folder}: the card's networks or labels are not those of plugin=pdac"
            )
        self.variant = settings.variant or ("ensemble" if set(MEMBERS) <= set(self.held) else self.held[0])
        self.networks = networks_of(self.variant)
        if not set(self.networks) <= set(self.held):
            raise UsageError(f"{self.model.folder}: holds no {self.variant}, only {', '.join(self.held)}")
        self.needs_images = ("venous",) if self.variant == "single" else ("venous", "arterial")  # type: ignore[misc]
        self._classifier = functools.cache(self._load)

    def provenance(self) -> dict[str, Any]:
        return self.model.provenance() | {
            "variant": self.variant,
            "spacing_mm": self.preprocessing.spacing_mm,
        }

    def segment(self, images: Mapping[str, Image]) -> Votes:
        others = [name for name in self.held if name not in self.networks and images.keys() >= {*READS[name]}]
        drawn = self._draw(self.networks, images)
        chosen = drawn[self.variant]
        return Votes(
            chosen.labels,
            chosen.probabilities,
            flags=tuple(self._blind_networks()),
            variants=drawn,
            draw_others=lambda: self._draw(others, images),
        )

    def _blind_networks(self) -> Iterable[Flag]:
        """Under the Dice loss a class can die out, and such a network then clears every patient."""
        for name in self.networks:
            if self.model.card.scores.get("validation", {}).get(name, {}).get("tumour") == 0:
                yield Flag("blind_network", f"the {name} network missed every tumour in its validation")

    def _draw(self, names: Iterable[str], images: Mapping[str, Image]) -> dict[str, Segmentation]:
        from medengine_pdac.drawing import draw

        classifiers = {name: self._classifier(name) for name in names}
        grid = shared_grid([images[phase] for phase in self.needs_images], self.preprocessing.spacing_mm)
        return draw(classifiers, images, grid, self.runtime) if classifiers else {}

    def _load(self, name: str) -> Classifier:
        from medengine_pdac.drawing import Classifier
        from medengine_pdac.networks import build

        network = learning.for_inference(self.model.load(name, build), self.runtime.torch_device())
        if self.preprocessing.patch_voxels % network.multiple:
            raise InputError(f"{self.model.folder}: the card's patch_voxels does not fit its {name} network")
        return Classifier(network, self.preprocessing, self.model.card.labels)
