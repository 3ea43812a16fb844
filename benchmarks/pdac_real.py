"""The pancreas plugin on real scans.

python benchmarks/pdac_real.py fit --data FOLDER --work FOLDER
python benchmarks/pdac_real.py pairs --data FOLDER --work FOLDER

`fit` trains on the two labelled scans and scores the same two: it shows that training works, not accuracy.
`pairs` times an ensemble of the paper's size on the unlabelled pairs. Its weights are one step old, since
no trained ones exist, so its outlines mean nothing.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import medengine
from medengine_pdac import synthetic


def fit(scans: Path, work: Path) -> None:
    medengine.train(
        "pdac", cases=scans, out=work / "fitted", preset="small", steps=2400, validation=0, threads=1
    )
    cases = medengine.evaluate("pdac", cases=scans, model=work / "fitted", threads=1).tables["cases"]
    for case, dice in zip(cases["case"], cases["pancreas_dice"], strict=True):
        print(f"{case}: pancreas Dice {dice:.3f}")


def pairs(scans: Path, work: Path, model: Path | None) -> None:
    if model is None and not (model := work / "paper-size").exists():
        cases = synthetic.write_cohort(work / "one-case", {"train": 1})
        medengine.train("pdac", cases=cases, out=model, steps=1, batch=1)
    for arterial in sorted(scans.glob("*/arterial.nii.gz")):
        out = work / arterial.parent.name
        keys = {
            "venous": arterial.with_name("venous.nii.gz"),
            "arterial": arterial,
            "model": model,
            "out": out,
        }
        command = [
            sys.executable,
            "-m",
            "medengine",
            "run",
            "plugin=pdac",
            *(f"{k}={v}" for k, v in keys.items()),
        ]
        start = time.perf_counter()
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        _, status, usage = os.wait4(
            os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0
        )
        seconds = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) > 1:
            sys.exit(f"{out.name} was refused")
        stages = json.loads((out / "result.json").read_bytes())["provenance"]["seconds"]
        print(f"{out.name}: {seconds:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB at most; {stages}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("fit", "pairs"))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--model", type=Path, help="for pairs: another model")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    if given.job == "fit":
        fit(given.data / "pancreas", given.work)
    else:
        pairs(given.data / "pancreas", given.work, given.model)
