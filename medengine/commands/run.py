"""`medengine run`."""

import hashlib
import json
from pathlib import Path

from medengine.commands.terminal import print_result, start_engine, take_plugin
from medengine.result import Result
from medengine.settings import with_config


def describe(values: dict[str, str]) -> dict[str, str]:
    engine = start_engine()
    given = with_config(values)
    plugins = {"plugin": f"one of {', '.join(sorted(engine.registry.offers['pipeline']))}"}
    return plugins | (engine.describe(given.pop("plugin"), **given) if "plugin" in given else {})


def main(values: dict[str, str]) -> int:
    engine = start_engine()
    given = with_config(values)
    job = engine.prepare(take_plugin(given, engine.registry.offers["pipeline"]), **given)
    result = job.run()
    if result.folder is None:
        job.write(result, default_folder(result))
    return print_result(result)


def default_folder(result: Result) -> Path:
    """Named after the input's content, so that one scan's result never replaces another's."""
    digest = hashlib.sha256(json.dumps(result.to_dict()["provenance"]["inputs"]).encode()).hexdigest()
    return Path("results", f"{result.plugin}-{'demo' if result.provenance['synthetic'] else digest[:10]}")
