"""What the commands print."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medengine.engine import Engine
from medengine.errors import UsageError
from medengine.report import cell
from medengine.result import Result

if TYPE_CHECKING:
    from medengine.result import Table


def start_engine() -> Engine:
    engine = Engine()
    for plugin, fault in engine.registry.faults.items():
        print(f"medengine: plugin {plugin} is not loaded: {fault}", file=sys.stderr)
    return engine


def take_plugin(values: dict[str, Any], known: Iterable[str]) -> str:
    if "plugin" not in values:
        raise UsageError(f"plugin= is required: one of {', '.join(sorted(known))}")
    return str(values.pop("plugin"))


def plugin_key(engine: Engine, kind: str) -> dict[str, str]:
    return {"plugin": f"one of {', '.join(sorted(engine.registry.offers[kind]))}"}


def print_table(table: Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid

    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False)
    for name, column in table.items():
        is_text = any(isinstance(value, str) for value in column)
        grid.add_column(name, justify="left" if is_text else "right", overflow="fold")
    for row in zip(*table.values(), strict=True):
        grid.add_row(*map(cell, row))
    # In a file or a pipe there is no width to fit, so no name is cut short.
    Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 400).print(
        grid
    )


def print_result(result: Result, inputs: Iterable[Path] = ()) -> int:
    """Show a result and return the exit status."""
    if result.failed:
        print(
            f"medengine: {', '.join(map(str, inputs)) or 'failed'}: {result.flags[0].message}",
            file=sys.stderr,
        )
        return 1
    if result.provenance.get("synthetic"):
        print("SYNTHETIC: no input was given, so this is a generated scan, not a patient.")
    print_table(result.summary_table())
    for finding in result.findings:
        print(f"finding: {finding.message}")
    for flag in result.flags:
        print(f"review: {flag.message}")
    print(f"status: {result.status}")
    if result.folder:
        page = result.folder / "report.html"
        print(f"report: {page}" if page.exists() else f"result: {result.folder}")
    return 0
