"""The output folder: its lock, its record of checked inputs, and where each case's result goes."""

import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from medengine import io
from medengine.errors import OutputError
from medengine.io.files import output_errors

SUMMARY, INDEX, REVIEWS = "summary.csv", "index.html", "reviews.csv"
RERUN = "rerun"


@dataclass(frozen=True)
class CohortFolder:
    path: Path

    @property
    def state(self) -> Path:
        return self.path / ".cohort"

    def is_inside(self, folder: Path) -> bool:
        return self.path.is_relative_to(folder.resolve())

    @contextmanager
    def held(self) -> Iterator[None]:
        """For one run at a time. The system frees the lock however the run ends."""
        with output_errors(self.path):
            taken = [name for name in (SUMMARY, INDEX, "result.json") if (self.path / name).exists()]
            if taken and not self.state.is_dir():
                raise OutputError(
                    f"{self.path}: it holds {taken[0]}, which no cohort wrote; give another out="
                )
            self.state.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.state / "lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise OutputError(
                    f"{self.path}: another run is working in it; wait for that to end"
                ) from None
        try:
            clear_drafts(self.path)
            yield
        finally:
            lock.release()

    def checked_inputs(self) -> dict[str, str]:
        """By a case's quick stamp, its full one. Losing this only costs hashing the inputs again."""
        try:
            lines = (self.state / "stamps").read_text(encoding="ascii", errors="replace").splitlines()
        except FileNotFoundError:
            return {}
        return dict(line.partition(" ")[::2] for line in lines)

    def note_checked(self, quick: str, full: str) -> None:
        # The line break comes first, so that a line which was cut short does not spoil the next.
        with output_errors(self.path), (self.state / "stamps").open("a", encoding="ascii") as file:
            file.write(f"\n{quick} {full}")

    def generations(self, case: str) -> list[Path]:
        """A case's folder, and the later results inside it. The last one counts."""
        folders = [self.path / case]
        while (inner := folders[-1] / RERUN).is_dir():
            folders.append(inner)
        return folders

    def place(self, case: str, inputs: Iterable[Path]) -> Path:
        """Where a new result goes: inside the present one, if that holds someone's work."""
        folder = self.generations(case)[-1]
        try:
            io.check_replaceable(folder, inputs)
        except OutputError:
            if not folder.is_dir():
                raise
            folder /= RERUN
        if folder.parent != self.path:
            clear_drafts(folder.parent)
        return folder


def clear_drafts(folder: Path) -> None:
    """Remove what killed writers left. A draft is renamed first, so that no survivor publishes half of it."""
    token = "[0-9a-f]" * 8
    for draft in [*folder.glob(f".*.{token}.partial"), *folder.glob(f".*.{token}.replaced")]:
        with suppress(OSError):
            shutil.rmtree(draft.rename(folder / f".cleared.{secrets.token_hex(4)}.replaced"))
    for draft in folder.glob(f".{token * 4}.part"):
        draft.unlink(missing_ok=True)
