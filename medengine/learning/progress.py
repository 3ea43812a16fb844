"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

LOG_SECONDS = 30

Item = TypeVar("Item")


@contextmanager
def bar(title: str, *, shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """Yields a function that takes the share that is done and a short text."""
    console = Console(stderr=True)
    label, note = (
        TextColumn(title.replace("{", "{{"), markup=False),
        TextColumn("{task.description}", markup=False),
    )
    columns = label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), note
    logged = -math.inf

    def log(done: float, text: str) -> None:
        nonlocal logged
        if shown and (done == 1 or time.monotonic() - logged > LOG_SECONDS):
            print(f"{title}: {done:.0%} {text}", file=sys.stderr, flush=True)
            logged = time.monotonic()

    if not (shown and console.is_terminal):
        yield log
        return
    with Progress(*columns, console=console) as progress:
        row = progress.add_task("", total=1)
        yield lambda done, text: progress.update(row, completed=done, description=text)


def counted(items: Sequence[Item], title: str, *, shown: bool = True) -> Iterator[Item]:
    with bar(title, shown=shown) as show:
        for index, item in enumerate(items, start=1):
            yield item
            show(index / len(items), f"{index} of {len(items)}")
