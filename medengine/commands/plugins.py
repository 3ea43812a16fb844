"""`medengine plugins`."""

from medengine import ops
from medengine.commands.terminal import print_table, start_engine
from medengine.settings import check_keys


def describe(values: dict[str, str]) -> dict[str, str]:
    return {}


def main(values: dict[str, str]) -> int:
    check_keys(values, ())
    registry = start_engine().registry
    offers = [offer for named in registry.offers.values() for offer in named.values()]
    print_table(
        {
            "kind": [offer.kind for offer in offers],
            "name": [offer.name for offer in offers],
            "from": [registry.owners[offer] for offer in offers],
            "what": [(offer.__doc__ or "").strip().partition("\n")[0] for offer in offers],
        }
    )
    built = ops.backends()
    print(f"back ends: CPU ({built['simd']}); CUDA {'built' if built['cuda'] else 'not built'}")
    return 0
