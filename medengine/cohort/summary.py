"""`summary.csv` and `index.html`."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from medengine import io, report
from medengine.cohort.entry import Entry
from medengine.cohort.folder import INDEX, REVIEWS, SUMMARY, CohortFolder
from medengine.cohort.member import Member
from medengine.cohort.reviews import Review, read_reviews
from medengine.digests import digest
from medengine.io.files import writing

Table = dict[str, list[Any]]
SHOWN_AT_FIRST = 4
COORDINATE = re.compile(r"\.\d+$")


def publish(out: CohortFolder, plugin: str, members: Sequence[Member], entries: Sequence[Entry]) -> None:
    reviews = read_reviews(out.path / REVIEWS)
    measurements = _measurements(entries)
    table = _verdicts(out, entries, reviews)
    names = dict.fromkeys(name for member in members for name in member.carried)
    carried = {
        f"list.{name}" if name in table or name in measurements else name: [
            member.carried.get(name) for member in members
        ]
        for name in names
    }
    own = {f"measurements.{name}" if name in table else name: cells for name, cells in measurements.items()}
    io.write_table(out.path / SUMMARY, table | carried | own)
    page = _page(out, plugin, entries, table, carried, measurements, reviews)
    with writing(out.path / INDEX) as file:
        file.write(page.encode(errors="replace"))


def _verdicts(out: CohortFolder, entries: Sequence[Entry], reviews: Mapping[str, Review]) -> Table:
    judged = [reviews.get(entry.case) for entry in entries]
    start = len(out.path.parts)
    return {
        "case": [entry.case for entry in entries],
        "status": [entry.status for entry in entries],
        "flags": [";".join(dict.fromkeys(flag.code for flag in entry.flags)) for entry in entries],
        "findings": [";".join(f"{one.code}:{one.where}" for one in entry.findings) for entry in entries],
        "reason": ["; ".join(flag.message for flag in entry.flags) for entry in entries],
        "decision": [review and review.decision for review in judged],
        "decision_outdated": [
            review.result != entry.version() if review and review.result else None
            for review, entry in zip(judged, entries, strict=True)
        ],
        "prior": [entry.prior for entry in entries],
        "folder": [entry.folder and "/".join(entry.folder.parts[start:]) for entry in entries],
    }


def _measurements(entries: Sequence[Entry]) -> Table:
    """A group that is null in one case gets no column of its own beside those of its members."""
    names: dict[str, None] = {}
    for entry in entries:
        if not entry.measurements.keys() <= names.keys():
            names |= dict.fromkeys(entry.measurements)
    groups = {name[: dot.start()] for name in names for dot in re.finditer(r"\.", name)}
    rows = [list(map(entry.measurements.get, names)) for entry in entries]
    table = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    return {
        name: cells for name, cells in table.items() if name not in groups or cells.count(None) < len(cells)
    }


def _page(
    out: CohortFolder,
    plugin: str,
    entries: Sequence[Entry],
    table: Table,
    carried: Table,
    measurements: Table,
    reviews: Mapping[str, Review],
) -> str:
    numbers = {
        name: cells
        for name, cells in measurements.items()
        if not COORDINATE.search(name)
        and set(map(type, cells)) - {type(None)} in ({float}, {int}, {float, int})
    }
    data = {
        "id": digest([plugin, str(out.state.stat().st_ino)]),
        "cases": [
            _case(entry, folder, [cells[at] for cells in carried.values()])
            for at, (entry, folder) in enumerate(zip(entries, table["folder"], strict=True))
        ],
        "numbers": numbers,
        "shown": _headlines(list(numbers)),
        "reviews": [[case, asdict(review)] for case, review in reviews.items()],
    }
    # Without "<" no text can end the script element that holds it.
    embedded = Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
    counts = Counter(entry.status for entry in entries)
    found = sum(bool(entry.findings) for entry in entries)
    header = report.render(__package__, "header.html", total=len(entries), counts=counts, found=found)
    sections = [
        report.Section("Distributions", report.render(__package__, "distributions.html")),
        report.Section("Cases", report.render(__package__, "cases.html", data=embedded)),
    ]
    return report.page(f"{plugin} cohort", sections, header)


def _case(entry: Entry, folder: str | None, carried: list[str | None]) -> dict[str, Any]:
    return {
        "name": entry.case,
        "status": entry.status,
        "findings": [finding.message for finding in entry.findings],
        "flags": [[flag.code, flag.message] for flag in entry.flags],
        "link": folder and f"./{quote(folder)}/{'report.html' if entry.has_report else 'result.json'}",
        "text": " ".join(filter(None, [*carried, *(finding.code for finding in entry.findings)])),
        "result": entry.version(),
    }


def _headlines(names: list[str]) -> list[str]:
    """A plugin puts its main number first. Next come the same measure of other parts, then the others."""
    leaf = names[0].rpartition(".")[2] if names else ""
    return sorted(names, key=lambda name: name.rpartition(".")[2] != leaf)[:SHOWN_AT_FIRST]
