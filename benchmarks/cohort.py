"""A cohort's speed beside a warm Engine and a shell loop, its memory, and resuming 10,000 cases.

python benchmarks/cohort.py --data FOLDER

The cohort repeats the folder's aorta scans. The 10,000 finished cases are copies of its results.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import medengine
from medengine import io
from medengine.runtime import usable_cores

RUN = [sys.executable, "-m", "medengine", "run", "plugin=aorta"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
LOOP_STEP = 3


def write_list(path: Path, scans: list[Path], count: int) -> Path:
    inputs = [scans[at % len(scans)] for at in range(count)]
    io.write_table(path, {"case": [f"c{at}" for at in range(count)], "input": inputs})
    return path


def warm_engine(scans: list[Path], folder: Path) -> tuple[np.ndarray, list[dict]]:
    engine, seconds, measured = medengine.Engine(), [], []
    engine.run("aorta", input=scans[0], out=folder / "warm-up")
    for at, scan in enumerate(scans):
        start = time.perf_counter()
        measured.append(engine.run("aorta", input=scan, out=folder / f"c{at}").measurements)
        seconds.append(time.perf_counter() - start)
    return np.array(seconds), measured


def shell_loop(scans: list[Path], folder: Path) -> float:
    start = time.perf_counter()
    for at, scan in enumerate(scans):
        subprocess.run([*RUN, f"input={scan}", f"out={folder / f'c{at}'}"], check=False, **QUIET)
    return (time.perf_counter() - start) / len(scans)


def wants_a_core(process: psutil.Process) -> bool:
    """Running, or waiting only for other programs. On Linux a thread has a status of its own."""
    return any(psutil.Process(thread.id).status() == psutil.STATUS_RUNNING for thread in process.threads())


def watched_cohort(cases: Path, out: Path) -> tuple[float, float, np.ndarray]:
    """Seconds, CPU seconds of its own processes, and samples of (cases done, MB, workers with work)."""
    samples, before, start = [], os.times(), time.perf_counter()
    run = psutil.Popen([*RUN, f"cases={cases}", f"out={out}"], **QUIET)
    while True:
        try:
            run.wait(0.25)
            break
        except psutil.TimeoutExpired:
            try:
                workers = run.children()
                megabytes = sum(one.memory_info().rss for one in (run, *workers)) / 1e6
                working = sum(map(wants_a_core, workers))
            except psutil.NoSuchProcess:
                continue
            samples.append((len(list(out.glob("c*"))), megabytes, working))
    after = os.times()
    busy = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, busy, np.array(samples)


def throughput(scans: list[Path], count: int, folder: Path) -> float:
    psutil.cpu_percent(percpu=True)
    seconds, busy, samples = watched_cohort(write_list(folder / "cases.csv", scans, count), folder / "cohort")
    loads = ", ".join(f"{load:.0f}%" for load in psutil.cpu_percent(percpu=True))
    statuses = io.read_table(folder / "cohort" / "summary.csv")["status"]
    each, cores = seconds / count, usable_cores()
    print(f"cohort of {count}, start-up included: {each:.3f} s a scan; {statuses.count('failed')} failed")
    print(f"  it kept {cores} cores {busy / seconds / cores:.0%} busy; with other programs: {loads}")
    print(f"  its workers were running or ready to run {samples[:, 2].mean() / cores:.0%} of the time")
    quarters = [samples[samples[:, 0] * 4 // (count + 1) == quarter, 1] for quarter in range(4)]
    print("  peak MB by quarter:", *(f"{part.max():.0f}" for part in quarters if part.size))
    print("  median MB by quarter:", *(f"{np.median(part):.0f}" for part in quarters if part.size))
    return each


def peers(scans: list[Path], each: float, folder: Path) -> None:
    warm, measured = warm_engine(scans, folder / "warm")
    ours = [io.read_result(folder / "cohort" / f"c{at}")["measurements"] for at in range(len(scans))]
    same = sum(one == other for one, other in zip(ours, measured, strict=True))
    print(f"warm Engine: {warm.mean():.3f} s a scan; {warm.mean() / each:.2f}x; {same} of {len(scans)} same")
    loop = shell_loop(scans[::LOOP_STEP], folder / "loop")
    print(f"shell loop over {len(scans[::LOOP_STEP])}: {loop:.3f} s a scan; {loop / each:.2f}x", flush=True)


def resume(scans: list[Path], count: int, folder: Path) -> None:
    def copy(source: str, target: str) -> None:
        """The large files are never opened by a resumed run, and so may be links."""
        (shutil.copy2 if source.endswith(".json") else os.link)(source, target)

    out = folder / "cohort"
    for at in range(count):
        if not (out / f"c{at}").exists():
            shutil.copytree(out / f"c{at % len(scans)}", out / f"c{at}", copy_function=copy)
    cases, start = write_list(folder / "many.csv", scans, count), time.perf_counter()
    printed = subprocess.run([*RUN, f"cases={cases}", f"out={out}"], capture_output=True, text=True).stdout
    print(f"resuming {count}: {time.perf_counter() - start:.1f} s ({printed.splitlines()[1]})", flush=True)


def browse(index: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tools = page.context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})

        def page_cpu_s() -> float:
            metrics = tools.send("Performance.getMetrics")["metrics"]
            return next(one["value"] for one in metrics if one["name"] == "TaskDuration")

        actions = {
            "open": lambda: page.goto(index.as_uri()),
            "sort by a number": lambda: page.locator("#cases th button").nth(3).click(),
            "sort by case": lambda: page.locator("#cases th button").first.click(),
            "next page": lambda: page.click("#next"),
            "filter": lambda: page.fill("#search", "c99"),
        }
        print(f"index page, {index.stat().st_size / 1e6:.1f} MB:")
        for name, action in actions.items():
            cpu, start = page_cpu_s(), time.perf_counter()
            action()
            page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
            print(
                f"  {name}: {time.perf_counter() - start:.2f} s, {page_cpu_s() - cpu:.2f} s of the page's CPU"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scans", default="aorta/*/ct.nii.gz", help="a pattern below the data folder")
    parser.add_argument("--cases", type=int, default=200, help="rounded up to a whole number of rounds")
    parser.add_argument("--resume", type=int, default=10_000, help="0 leaves this part out")
    parser.add_argument("--no-peers", action="store_true", help="without the warm Engine and the shell loop")
    call = parser.parse_args()
    scans = sorted(call.data.resolve().glob(call.scans))
    with tempfile.TemporaryDirectory() as name:
        each = throughput(scans, -(-call.cases // len(scans)) * len(scans), folder := Path(name))
        if not call.no_peers:
            peers(scans, each, folder)
        if call.resume:
            resume(scans, call.resume, folder)
            browse(folder / "cohort" / "index.html")


if __name__ == "__main__":
    main()
