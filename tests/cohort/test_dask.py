import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from cohort.samples import assert_whole, summary, write_list
from cohort.sizer import log, logged, wait_until
from medengine import UsageError

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path, start):
    """A real scheduler and two workers on loopback: the address, and the three processes."""
    file, quiet = tmp_path / "scheduler.json", {"stderr": subprocess.DEVNULL}
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    processes = [start("-m", "dask", "scheduler", "--port", "0", *local, **quiet)]
    options = ["--nthreads", "1", "--no-nanny", "--local-directory", tmp_path, *local]
    processes += [start("-m", "dask", "worker", *options, **quiet) for _ in range(2)]
    wait_until(lambda: file.exists() and file.read_text().endswith("}"))
    address = json.loads(file.read_text())["address"]
    with distributed.Client(address, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
    links = [link for one in processes for link in psutil.Process(one.pid).net_connections("inet")]
    assert {link.laddr.ip for link in links} == {"127.0.0.1"}
    return address, *processes


def test_a_cluster_gives_the_local_numbers_even_when_it_falls_apart(tmp_path, run, out, cluster, monkeypatch):
    address, scheduler, *workers = cluster
    dates = [f"{2000 + at}-01-01" for at in range(12)]
    columns = {"patient": [f"P{at % 6}" for at in range(12)], "date": dates}
    cases = write_list(tmp_path, range(12), trick={3: "killed"}, **columns)
    run(cases, out=tmp_path / "local")
    before = len(logged("compute"))
    run(cases, scheduler=address)
    assert summary(out) == summary(tmp_path / "local")
    assert len({pid for _, pid in logged("compute")[before:]}) >= 2
    assert not [child for worker in workers for child in psutil.Process(worker.pid).children()]

    def held_case(size):
        wait_until(lambda: str(size) in dict(logged("compute")[before:]))
        return psutil.Process(dict(logged("compute"))[str(size)])

    cases = write_list(tmp_path, range(12), trick={8: "gate"}, **columns)
    with ThreadPoolExecutor(1) as thread:
        before = len(logged("compute"))
        running = thread.submit(run, cases, scheduler=address, out=tmp_path / "shaken")
        held_case(8).parent().kill()
        log("open")
        assert running.result().counts == {"ok": 11, "failed": 1}
        assert len(assert_whole(tmp_path / "shaken")) == 12
        run(cases, out=tmp_path / "local")
        assert summary(tmp_path / "shaken") == summary(tmp_path / "local")

        before = len(logged("compute"))
        monkeypatch.setattr("medengine.cohort.executors.CONNECT_S", 3)
        running = thread.submit(run, write_list(tmp_path, [0], trick=["stall"]), scheduler=address)
        held_case(0)
        scheduler.kill()
        with pytest.raises(UsageError, match="the connection was lost"):
            running.result()
    assert summary(out)["status"] == ["pending"]
