"""A reviewer's decisions. The file is theirs: a run reads it, and never writes it."""

from dataclasses import dataclass
from pathlib import Path

from medengine import io
from medengine.errors import InputError
from medengine.io.files import read_text

DECISIONS = {"accept": "accept", "accepted": "accept", "reject": "reject", "rejected": "reject"}


@dataclass(frozen=True)
class Review:
    decision: str
    result: str
    """The version of the result that was judged, if the file tells."""


def read_reviews(path: Path) -> dict[str, Review]:
    if not path.exists() or len(read_text(path).strip().splitlines()) < 2:
        return {}
    reviews = {}
    for row in io.read_case_list(path, ()):
        if not (cell := row.values.get("decision")):
            if DECISIONS.keys() & {other.casefold() for other in row.values.values()}:
                raise InputError(f"{path}: the column with accept or reject must be named decision")
            continue
        if cell.casefold() not in DECISIONS:
            raise InputError(f"{path}, line {row.line}: the decision {cell!r} is neither accept nor reject")
        # An ID that a spreadsheet would take for a formula is written with an apostrophe before it.
        case = row.case[1:] if row.case[:2] in ("'=", "'+", "'-", "'@") else row.case
        reviews[case] = Review(DECISIONS[cell.casefold()], row.values.get("result", ""))
    return reviews
