import json
import shutil


def without_demo_mark(bundled, folder):
    """A copy of a bundled demo model that takes generated scans as input."""
    copy = shutil.copytree(bundled, folder / "model")
    card = json.loads((copy / "card.json").read_bytes())
    (copy / "card.json").write_text(json.dumps(card | {"demo": False}))
    return copy
