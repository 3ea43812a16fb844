import pytest

import medengine
from demo_models import without_demo_mark
from medengine_prostate.segmenters import BUNDLED
from medengine_prostate.synthetic import generate_study


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return without_demo_mark(BUNDLED, tmp_path_factory.mktemp("prostate"))


@pytest.fixture(scope="session")
def engine(model):
    return medengine.Engine(model=model, threads=1, device="cpu")


@pytest.fixture(scope="session")
def study():
    return generate_study(2003, lesions=(2, 1))


@pytest.fixture(scope="session")
def result(engine, study, tmp_path_factory):
    return engine.run("prostate", **study.images, psa=6, out=tmp_path_factory.mktemp("prostate") / "result")
