import pytest

from demo_models import without_demo_mark
from medengine_pdac.segmenter import BUNDLED
from medengine_pdac.synthetic import generate


@pytest.fixture(scope="session")
def abdomen():
    return generate(0, tumour=True)


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return without_demo_mark(BUNDLED, tmp_path_factory.mktemp("pdac"))
