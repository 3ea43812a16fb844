"""A demo model has seen only generated scans, so it never gives a patient a verdict."""

from medengine.case import Case
from medengine.errors import UsageError


def refuse_demo_models(case: Case, plugin: str, *slots: str) -> None:
    """Call it before any work. It checks the methods in `slots`, or in all, by their `provenance()`.

    The mark is in the model's card, so it also holds for a copy of the folder that is given as `model=`.
    """
    methods = [case.methods[slot] for slot in slots or case.methods]
    if not case.synthetic and any(method.provenance().get("demo_model") for method in methods):
        raise UsageError(
            f"plugin={plugin} needs model= to run on a scan, since its demo model knows only generated ones; "
            f"train one with: medengine train plugin={plugin} cases=CASES out=MODEL"
        )
