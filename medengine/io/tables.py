"""Tables that spreadsheets open safely."""

import csv
import io
import math
import numbers
import re
from collections.abc import Collection, Mapping
from typing import Any

from medengine.errors import InputError
from medengine.io.files import AnyPath, read_text, writing

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")


def write_table(path: AnyPath, columns: Mapping[str, Collection[Any]]) -> None:
    """Writes CSV. None and NaN are empty; text that a spreadsheet would evaluate gets an apostrophe."""
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    text = "".join((",".join(map(_cell, row)) or '""') + "\n" for row in rows)
    with writing(path) as file:
        # Without the byte-order mark Excel reads UTF-8 as the local code page.
        file.write(text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace"))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if type(value) is float or isinstance(value, numbers.Real):  # The first test is much the quicker.
        return "" if math.isnan(value) else str(value)
    text = f"'{value}" if _FORMULA.match(str(value)) else str(value)
    # Quotes also mark an ID such as 007 as text, for the programs that heed them.
    return '"' + text.replace('"', '""') + '"' if re.search(r'^\d|[",;\t\r\n]', text) else text


def read_table(path: AnyPath) -> dict[str, list[str]]:
    """The columns of a file from `write_table`, as the text that was given to it."""
    try:
        rows = [
            [cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell for cell in row]
            for row in csv.reader(io.StringIO(read_text(path)), strict=True)
            if row
        ]
        return {name: cells for name, *cells in zip(*rows, strict=True)}
    except (csv.Error, ValueError):
        raise InputError(f"{path}: is not a CSV table with the same number of cells in each row") from None
