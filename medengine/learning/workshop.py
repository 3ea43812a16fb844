"""The folder beside a model that holds checkpoints and prepared cases until the model is written."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from filelock import FileLock, Timeout

from medengine.errors import OutputError

MARK = ".medengine-training"


@contextmanager
def workshop(out: Path, *, owner: bool) -> Iterator[Path]:
    """The `owner` keeps other runs out, and removes the folder if the block ends without an error."""
    real = out.resolve()
    folder = real.with_name(f"{real.name}.training")
    try:
        if owner and folder.exists() and not (folder / MARK).exists() and any(folder.iterdir()):
            raise OutputError(
                f"{folder}: is needed for checkpoints and is not medengine's; give another out="
            )
        if owner:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / MARK).touch()
        with FileLock(folder / "run.lock", timeout=0) if owner else nullcontext():
            yield folder
    except Timeout:
        raise OutputError(f"{out}: another run is training this model now") from None
    except OSError as error:
        raise OutputError(f"{error.filename or folder}: {error.strerror or error}") from error
    if owner:
        shutil.rmtree(folder)
