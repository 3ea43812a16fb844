import json
import shutil

import pytest

from medengine_pdac.segmenter import BUNDLED
from medengine_pdac.synthetic import generate


@pytest.fixture(scope="session")
def abdomen():
    return generate(0, tumour=True)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The bundled weights without their mark, so that they take generated scans as input."""
    folder = shutil.copytree(BUNDLED, tmp_path_factory.mktemp("pdac") / "model")
    card = json.loads((folder / "card.json").read_bytes())
    (folder / "card.json").write_text(json.dumps(card | {"demo": False}))
    return folder
