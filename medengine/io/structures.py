"""How a plugin says which structures it wants from a mask."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Structures:
    """The structures that `read_labels` looks for. The first is the main one, which every mask must have.

    `names` gives each structure's names in files that name their segments, the preferred one first.
    `codings` are the numberings known for files that do not. Numbers alone prove nothing, so a coding is
    believed only if the main structure has at most `max_volume_ml`, and the others lie by it and together
    have at most `minor_share` of its volume. One that starts at 1, as any tool's does, must also be there
    in full. With `minor_share=math.inf` a coding is believed whenever it explains every value.
    With `nested`, a named structure lies within those before it, and so keeps the voxels that they share.
    """

    names: Mapping[str, Sequence[str]]
    codings: Sequence[Mapping[str, int]] = ()
    minor_share: float = 0.2
    max_volume_ml: float = math.inf
    nested: bool = False

    def __post_init__(self) -> None:
        if not 0 < len(self.names) < 256 or any(isinstance(aliases, str) for aliases in self.names.values()):
            raise ValueError(f"names must map 1 to 255 structures to tuples of names, not {self.names}")
        for coding in self.codings:
            if self.main not in coding or not coding.keys() <= self.names.keys():
                raise ValueError(f"a coding needs {self.main} and only keys of names, not {dict(coding)}")

    @property
    def main(self) -> str:
        return next(iter(self.names))

    def value_of(self, name: str) -> int:
        """The structure's value in the labels that `read_labels` returns."""
        return list(self.names).index(name) + 1


def plain_name(name: str) -> str:
    """How names are compared: `Left Carotid` is `left_carotid`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
