import os
import shutil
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


@pytest.fixture(scope="session")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    return program


@pytest.fixture(scope="module")
def browser(chromium):
    """Per module: while Playwright runs, its event loop owns the main thread."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Opens a file in headless Chromium. The test fails if the page logs an error or asks for anything."""
    context, faults = browser.new_context(offline=True, viewport={"width": 1200, "height": 900}), []
    context.set_default_timeout(120_000)

    def open_file(path):
        page, address = context.new_page(), Path(path).resolve().as_uri()
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda ask: ask.url.startswith((address, "data:")) or faults.append(ask.url))
        page.goto(address)
        return page

    yield open_file
    context.close()
    assert not faults
