"""The command line: it parses `key=value`, calls a command, and turns errors into one line."""

import argparse
import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from medengine._version import VERSION
from medengine.errors import MedengineError, UsageError

# Each is a module of medengine.commands with `main(values) -> int` and `describe(values) -> dict`.
COMMANDS = {
    "run": "measure a scan: run plugin=aorta input=CT out=DIR",
    "register": "align one scan with another: register fixed=F moving=M out=DIR",
    "train": "train a model on labelled cases: train plugin=aorta cases=CSV out=MODEL",
    "evaluate": "score a method against labels: evaluate plugin=aorta cases=CSV [model=MODEL] out=DIR",
    "plugins": "list the installed plugins and the back ends that were built",
}
INTERRUPTED = 130


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="medengine",
        description="Turns CT and MR scans into measurements. Research software, not a medical device.",
        epilog="Settings are key=value. `medengine run plugin=aorta --help` lists a plugin's keys.",
    )
    top.add_argument("--version", action="version", version=f"medengine {VERSION}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    return top


def parse_pairs(words: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or not key or key.startswith("-"):
            raise UsageError(f"{word}: settings are written key=value, as in input=scan.nii.gz")
        if key in values:
            raise UsageError(f"{key}= is given twice")
        values[key] = value
    return values


def tune_process(command: str) -> None:
    """Settings for a process that is ours alone. They precede the import of torch, which reads them."""
    # Idle threads stop spinning sooner, which matters when other programs share the cores.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # Searching the libraries' objects for garbage, as they load and again at exit, takes a fifth of a run.
    atexit.register(gc.freeze)
    if command in ("run", "register"):
        gc.set_threshold(100_000)


def main(argv: Sequence[str] | None = None) -> int:
    call, words = parser().parse_known_args(argv)
    if argv is None:
        tune_process(call.command)
    try:
        pairs = [word for word in words if word not in ("-h", "--help")]
        values = parse_pairs(pairs)
        command = importlib.import_module(f"medengine.commands.{call.command}")
        if pairs == words:
            return int(command.main(values))
        keys = command.describe(values)
        print(f"medengine {call.command}: {COMMANDS[call.command]}\n")
        for key, text in keys.items():
            print(f"  {key + '=':<{max(map(len, keys)) + 3}}{text}")
        return 0
    except MedengineError as error:
        print("medengine: " + " ".join(str(error).splitlines()), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("medengine: interrupted", file=sys.stderr)
        return INTERRUPTED
