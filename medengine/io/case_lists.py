"""Case lists as spreadsheets save them."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from medengine.errors import InputError
from medengine.io.files import AnyPath, read_text

DELIMITERS = ",;\t|"
MAX_TITLE_ROWS = 50
MAX_HEADER_CHARACTERS = 100_000
MAX_ID_BYTES = 200

_NUMBER = re.compile(r"[+-]?(\d*[.,])?\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class CaseRow:
    """One case of a list. Column names are in lower case with underscores; empty cells are left out."""

    case: str
    paths: Mapping[str, Path]
    values: Mapping[str, str]
    line: int


def read_case_list(path: AnyPath, path_columns: Collection[str]) -> list[CaseRow]:
    """The cases of a CSV file, with the cells of `path_columns` as absolute paths, which need not exist."""
    text = read_text(path)
    delimiter, header_line, header = _find_header(text, path)
    folder = Path(path).expanduser().absolute().parent
    rows: dict[str, CaseRow] = {}
    for line, cells in _rows(text, delimiter, path, header_line + 1):
        if not any(cells) or [column_name(cell) for cell in cells] == header:
            continue
        where = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise InputError(f"{where}: has more cells than the header; quote cells that hold {delimiter!r}")
        named = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell}
        case = checked_id(named.pop("case", ""), where)
        paths = {name: _resolve(named.pop(name), folder) for name in path_columns if name in named}
        if path_columns and not paths:
            raise InputError(f"{where}: case {case!r} names no file in a column {' or '.join(path_columns)}")
        values = {name: _plain_number(cell, delimiter) for name, cell in named.items()}
        # Some file systems take these spellings for one folder.
        key = unicodedata.normalize("NFC", case).casefold()
        if key in rows:
            raise InputError(f"{where}: duplicate case ID {case!r}, already used on line {rows[key].line}")
        rows[key] = CaseRow(case, paths, values, line)
    if not rows:
        raise InputError(f"{path}: lists no cases")
    return list(rows.values())


def _rows(text: str, delimiter: str, path: AnyPath, first: int) -> Iterator[tuple[int, list[str]]]:
    """The rows from line `first` on. Strictly, or an unclosed quote would swallow every row after it."""
    lines = itertools.islice(io.StringIO(text), first - 1, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: a quote is misplaced or never closed ({error})") from None


def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.casefold())


def _find_header(text: str, path: AnyPath) -> tuple[str, int, list[str]]:
    """The delimiter, line and names of the header: the first row with `case` and another column."""
    top = text.split("\n", MAX_TITLE_ROWS)[:MAX_TITLE_ROWS]
    for line, row in enumerate(top, start=1):
        for delimiter in DELIMITERS:
            cells = next(
                csv.reader([row[:MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True)
            )
            header = [column_name(cell.strip()) for cell in cells]
            names = [name for name in header if name]
            if "case" in names and len(names) > 1:
                if twice := [name for name in names if names.count(name) > 1]:
                    raise InputError(f"{path}, line {line}: the column {twice[0]} appears twice")
                return delimiter, line, header
    raise InputError(f"{path}: needs a header row with a column named case and a column for each input")


def checked_id(case: str, where: str) -> str:
    if not case:
        raise InputError(f"{where}: the case ID is empty")
    if case.startswith(".") or re.search(r"[/\\\x00-\x1f\x7f]", case) or len(case.encode()) > MAX_ID_BYTES:
        raise InputError(
            f"{where}: the case ID {case[:MAX_ID_BYTES]!r} cannot name a folder inside the output folder; "
            f"use at most {MAX_ID_BYTES} bytes, with no slash, control character or leading dot"
        )
    return case


def _resolve(cell: str, folder: Path) -> Path:
    """Backslashes, as Windows writes them, separate folders."""
    written = Path(cell.replace("\\", "/"))
    return folder / (written.expanduser() if written.parts[:1] == ("~",) else written)


def _plain_number(cell: str, delimiter: str) -> str:
    """`1,75` becomes `1.75`, and `3.0` becomes `3`. Without semicolons `1,750` is unclear, and stays text."""
    number = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(number) or (delimiter != ";" and _THOUSANDS.fullmatch(number)):
        return cell
    return re.sub(r"(?<=\d)\.0{1,2}$", "", number.replace(",", "."))
