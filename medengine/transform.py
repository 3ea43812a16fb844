"""What a registration returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from medengine.grid import Array, Grid
from medengine.result import Flag


@dataclass(frozen=True, eq=False)
class Transform:
    """Fixed to moving: the point `p` of the fixed image lies at `p + displacement(p)` in the moving one."""

    grid: Grid
    displacement_mm: Array
    """(z, y, x, 3) vectors in LPS millimetres on `grid`, which may be coarser than the fixed image."""
    values: Mapping[str, Any] = field(default_factory=dict)
    flags: tuple[Flag, ...] = ()
