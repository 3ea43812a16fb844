"""`medengine evaluate`."""

import sys

from medengine.commands.terminal import plugin_key, print_table, start_engine, take_plugin
from medengine.learning.evaluation import EvaluateSettings, evaluate, evaluate_keys
from medengine.settings import with_config


def describe(values: dict[str, str]) -> dict[str, str]:
    engine, given = start_engine(), with_config(values)
    plugins = plugin_key(engine, "recipe")
    if "plugin" not in given:
        return plugins | EvaluateSettings.describe()
    return plugins | evaluate_keys(engine, engine.registry.find("recipe", given.pop("plugin")), given)


def main(values: dict[str, str]) -> int:
    given = with_config(values)
    evaluation = evaluate(take_plugin(given, start_engine().registry.offers["recipe"]), **given)
    for name, table in evaluation.tables.items():
        if name not in ("cases", "raters") or not evaluation.folder:
            print(name)
            print_table(table)
    for warning in evaluation.warnings:
        print(f"medengine: {warning}", file=sys.stderr)
    if evaluation.folder:
        print(f"report: {evaluation.folder / 'report.html'}")
    return int(evaluation.failed)
