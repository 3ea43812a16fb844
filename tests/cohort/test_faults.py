import random
import resource
import signal
import time

import psutil
import pytest

from cohort.samples import assert_whole, summary, write_list
from cohort.sizer import log, logged, wait_until
from medengine import OutputError, io


def workers_are_gone():
    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(is_gone(pid) for _, pid in logged("compute"))


def test_each_fault_fails_its_own_case(tmp_path, run, out):
    cases = write_list(tmp_path, range(1, 10), trick={1: "killed", 3: "memory", 5: "bug"})
    (tmp_path / "scans" / "c7.nii.gz").write_bytes(b"not an image")
    run(cases)
    table = summary(out)
    assert table["flags"] == ["", "killed", "", "out_of_memory", "", "error", "", "bad_input", ""]
    assert table["size"] == ["1", "", "3", "", "5", "", "7", "", "9"]
    assert table["reason"][5].startswith("KeyError at sizer.py:")
    assert table["reason"][7].startswith("c7 (input): ")
    assert [io.read_result(out / case)["status"] for case in table["case"]] == table["status"]
    assert run(cases).computed == 3
    assert workers_are_gone()


def test_a_hang_fails_alone(tmp_path, run, out):
    run(write_list(tmp_path, [1, 2, 3], trick={1: "hang"}), timeout_s=3)
    assert (summary(out)["flags"], summary(out)["size"]) == (["", "timeout", ""], ["1", "", "3"])


def test_a_hung_worker_does_not_outlive_a_killed_run(tmp_path, command):
    process = command(write_list(tmp_path, [1]), "trick=hang")
    wait_until(lambda: logged("compute"))
    process.kill()
    wait_until(workers_are_gone, 30)


def test_the_next_case_is_read_while_one_computes(tmp_path, run):
    assert run(write_list(tmp_path, [1, 2], extra=["cases.csv"] * 2), trick="await_reading").counts == {
        "ok": 2
    }
    assert len({pid for _, pid in logged("compute")}) == 1


def test_the_command_tells_of_failures_and_of_a_broken_plugin_once(tmp_path, command, installed_sizer):
    with (installed_sizer / "entry_points.txt").open("a") as file:
        file.write("broken = no_such_module\n")
    process = command(write_list(tmp_path, [30, 0]), "workers=2")
    stdout, stderr = process.communicate()
    assert (process.returncode, stderr.count("is not loaded")) == (1, 1)
    assert "c1 failed: nothing is bright" in stderr
    assert "2 of 2, 1 failed, 0:00:00 left" in stderr
    assert "2 cases: 1 failed, 1 ok; 1 with findings" in stdout


def test_a_second_run_is_refused_and_ctrl_c_loses_nothing(tmp_path, command, run, out):
    cases = write_list(
        tmp_path, [1, 2, 3, 4], patient=["A"] * 4, date=[f"202{n}-01-01" for n in range(4)], trick={2: "gate"}
    )
    process = command(cases, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: len(logged("compute")) == 3)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    assert not [link for member in family for link in member.net_connections("inet")]
    with pytest.raises(OutputError, match="another run"):
        run(cases)
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].endswith("medengine: interrupted\n")
    assert (process.returncode, workers_are_gone()) == (130, True)
    assert summary(out)["status"] == ["ok", "ok", "pending", "pending"]
    log("open")
    assert run(cases).computed == 2


def test_kill_9_at_random_moments(tmp_path, command, run, out):
    count, chance = 60, random.Random(0)
    dates = [f"{1960 + at}-01-01" for at in range(count)]
    cases = write_list(tmp_path, range(count), patient=[f"P{at % 20}" for at in range(count)], date=dates)
    run(cases, out=tmp_path / "calm", trick="slow")
    done = set()
    for _ in range(4):
        goal = len(logged("compute")) + chance.randint(1, 6)
        process = command(cases, "workers=2", "trick=slow")
        wait_until(lambda goal=goal: len(logged("compute")) >= goal)
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        process.wait()
        wait_until(workers_are_gone)
        assert done <= (done := assert_whole(out))
    assert 0 < len(done) < count
    assert run(cases, trick="slow").computed == count - len(done)
    assert (out / "summary.csv").read_bytes() == (tmp_path / "calm" / "summary.csv").read_bytes()
    assert [path.name for path in out.glob(".*")] == [".cohort"]


@pytest.mark.parametrize("limit_bytes", [1_000_000, 8000], ids=["in a result", "in the index too"])
def test_a_full_disk(tmp_path, command, run, out, limit_bytes):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))

    cases = write_list(tmp_path, range(1, 7), trick={3: "bulky"})
    process = command(cases, "workers=1", preexec_fn=fill)
    assert process.communicate()[1].endswith(f"medengine: {out}: cannot be written: File too large\n")
    assert process.returncode == 2
    assert "c0" in assert_whole(out) and not (out / "c3").exists()
    assert (out / "index.html").exists() == (limit_bytes > 8000)
    run(cases)
    run(cases, out=tmp_path / "calm")
    assert (out / "summary.csv").read_bytes() == (tmp_path / "calm" / "summary.csv").read_bytes()
    assert [path.name for path in out.glob(".*")] == [".cohort"]


def test_a_case_that_meets_a_half_loaded_library_is_tried_again(tmp_path, run):
    assert run(write_list(tmp_path, [1]), trick="half_loaded").counts == {"ok": 1}
