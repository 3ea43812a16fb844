from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--data", type=Path, help="the folder of real scans; tests that need it skip without it")


@pytest.fixture(scope="session")
def data(request):
    folder = request.config.getoption("--data")
    if folder is None:
        pytest.skip("needs --data")
    return folder.resolve()
