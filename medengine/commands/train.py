"""`medengine train`."""

from medengine.commands.terminal import plugin_key, print_table, start_engine, take_plugin
from medengine.learning.calls import TrainSettings, train_keys
from medengine.settings import with_config


def describe(values: dict[str, str]) -> dict[str, str]:
    engine, given = start_engine(), with_config(values)
    plugins = plugin_key(engine, "recipe")
    if "plugin" not in given:
        return plugins | TrainSettings.describe()
    recipe = engine.registry.find("recipe", given.pop("plugin"))
    return plugins | train_keys(engine, recipe, given) | {"preset": f"one of {', '.join(recipe.presets)}"}


def main(values: dict[str, str]) -> int:
    from medengine.learning import columns, train

    given = with_config(values)
    if model := train(take_plugin(given, start_engine().registry.offers["recipe"]), **given):
        scores = model.card.scores.get("validation", {})
        rows = [
            {"network": name, "steps": effort["steps"], "minutes": effort["minutes"]}
            | {f"validation {key}": score for key, score in scores.get(name, {}).items()}
            for name, effort in model.card.training["networks"].items()
        ]
        print_table(columns(rows))
        if (folds := model.folder / "folds.csv").exists():
            print(f"these are the first fold's; all folds: {folds}")
        print(f"model: {model.folder}")
    return 0
