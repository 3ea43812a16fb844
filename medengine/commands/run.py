"""`medengine run`."""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

from medengine.cohort.settings import CohortSettings
from medengine.commands.terminal import plugin_key, print_result, start_engine, take_plugin
from medengine.result import Result
from medengine.settings import with_config

MAX_REASONS = 10


def describe(values: dict[str, str]) -> dict[str, str]:
    engine = start_engine()
    given = with_config(values)
    plugins = plugin_key(engine, "pipeline")
    keys = plugins | (engine.describe(given.pop("plugin"), **given) if "plugin" in given else {})
    return keys | CohortSettings.describe()


def main(values: dict[str, str]) -> int:
    engine = start_engine()
    given = with_config(values)
    plugin = take_plugin(given, engine.registry.offers["pipeline"])
    if given.keys() & (CohortSettings.model_fields.keys() - {"out"}):
        return run_many(plugin, given)
    job = engine.prepare(plugin, **given)
    result = job.run()
    if result.folder is None:
        job.write(result, default_folder(result))
    return print_result(result, job.input_paths())


def run_many(plugin: str, given: dict[str, Any]) -> int:
    from medengine.cohort.folder import INDEX, SUMMARY
    from medengine.cohort.running import run_cohort

    cohort = run_cohort(plugin, **given)
    failed = [entry for entry in cohort.entries if entry.status == "failed"]
    for entry in failed[:MAX_REASONS]:
        print(f"medengine: {entry.case} failed: {entry.flags[0].message}", file=sys.stderr)
    counts = ", ".join(f"{count} {status}" for status, count in sorted(cohort.counts.items()))
    total, found = len(cohort.entries), sum(bool(entry.findings) for entry in cohort.entries)
    print(f"{total} cases: {counts}; {found} with findings")
    print(f"{cohort.computed} run now, {total - cohort.computed} already done")
    print(f"summary: {cohort.folder / SUMMARY}\nindex: {cohort.folder / INDEX}")
    return int(bool(failed))


def default_folder(result: Result) -> Path:
    """Named after the input's content, so that one scan's result never replaces another's."""
    digest = hashlib.sha256(json.dumps(result.to_dict()["provenance"]["inputs"]).encode()).hexdigest()
    return Path("results", f"{result.plugin}-{'demo' if result.provenance['synthetic'] else digest[:10]}")
