"""Height and weight columns, in the unit of the setting that takes them."""

import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass

FACTORS = {
    "height": {"cm": 1.0, "m": 100.0, "mm": 0.1, "in": 2.54, "inches": 2.54},
    "weight": {"kg": 1.0, "lb": 0.45359237, "lbs": 0.45359237},
}
# No patient's height in another unit lies in these ranges. 70 may be inches, or an infant's centimetres.
PLAIN_HEIGHTS = {"m": (0.5, 2.6), "cm": (100, 260)}
MAX_MEDIAN_KG = 120
_AMOUNT = re.compile(r"(\d+(?:[.,]\d{1,2}|\.\d+)?)\s*([a-z]*)")


@dataclass(frozen=True)
class Quantity:
    name: str
    written_unit: str
    """The unit in the column's name, or nothing."""
    setting: str

    @classmethod
    def of(cls, column: str, settings: Iterable[str]) -> "Quantity | None":
        """For a column such as `height`, `height_m` or `Weight (lb)`, if a setting takes it."""
        name, unit, *rest = [*re.findall(r"[^\W_]+", column), "", ""]
        if name not in FACTORS or unit not in ("", *FACTORS[name]) or any(rest):
            return None
        known = set(settings)
        return next(
            (cls(name, unit, key) for own in FACTORS[name] if (key := f"{name}_{own}") in known), None
        )

    def convert(self, cell: str) -> float:
        if not (amount := _AMOUNT.fullmatch(cell.casefold())):
            raise ValueError(f"{self.name} {cell!r} is not a number")
        factors, value = FACTORS[self.name], float(amount[1].replace(",", "."))
        unit = amount[2] or self.written_unit or self._evident_unit(value)
        if unit not in factors:
            names = " or ".join(f"{self.name}_{own}" for own in list(factors)[:4])
            raise ValueError(f"the unit of {self.name} {cell} is unclear; name the column {names}")
        return round(value * factors[unit] / factors[self.setting.rpartition("_")[2]], 4)

    def _evident_unit(self, value: float) -> str | None:
        if self.name == "weight":
            return "kg"
        return next((unit for unit, (low, high) in PLAIN_HEIGHTS.items() if low <= value <= high), None)

    def assumption(self, cells: Iterable[str]) -> str | None:
        """One weight does not show its unit, so the column is judged as a whole, and the user is told."""
        amounts = [_AMOUNT.fullmatch(cell) for cell in cells]
        bare = [float(amount[1].replace(",", ".")) for amount in amounts if amount and not amount[2]]
        if self.name != "weight" or self.written_unit or not bare:
            return None
        if statistics.median(bare) > MAX_MEDIAN_KG:
            raise ValueError("the weights may be pounds; name the column weight_kg or weight_lb")
        return "the column weight is read as kilograms; if it holds pounds, name it weight_lb"
