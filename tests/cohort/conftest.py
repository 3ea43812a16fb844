import os
import subprocess
import sys
from pathlib import Path

import pytest

import medengine


@pytest.fixture(autouse=True)
def installed_sizer(tmp_path_factory, monkeypatch):
    """The test plugin, installed for this process and for those that it starts."""
    site = tmp_path_factory.mktemp("site")
    (info := site / "sizer-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: sizer\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[medengine]\nsizer = cohort.sizer\n")
    (site / "log").touch()
    paths = [str(site), str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    monkeypatch.setenv("SIZER_LOG", str(site / "log"))
    return info


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(out):
    def run_cases(cases, plugin="sizer", **values):
        local = {} if "scheduler" in values else {"workers": 1}
        return medengine.run_cohort(plugin, cases=cases, progress=False, **{"out": out, **local, **values})

    return run_cases


@pytest.fixture
def start():
    """Starts Python with some arguments, and kills what is left of it after the test."""
    started = []

    def start_python(*words, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, *map(str, words)], **pipes | options))
        return started[-1]

    yield start_python
    for process in started:
        process.kill()
        with process:
            pass


@pytest.fixture
def command(start, out):
    def start_command(cases, *words, **options):
        call = ["run", "plugin=sizer", f"cases={cases}", f"out={out}", *words]
        return start("-m", "medengine", *call, **options)

    return start_command
