"""Training throughput of the aorta networks, and the share of a step that goes into preparing samples."""

import argparse
import tempfile
from pathlib import Path

import medengine
from medengine import io

RUNS = {
    "default, from scratch": ({"steps": 6}, 4 * 96**3),
    "default, small": ({"steps": 40, "size": "small"}, 2 * 64**3),
    "default, small, float32": ({"steps": 20, "size": "small", "precision": "float32"}, 2 * 64**3),
    "default, small, fine-tuning": ({"steps": 60, "size": "small", "model": "bundled"}, 2 * 64**3),
    "DeepAAA, small": ({"steps": 30, "size": "small", "method": "deepaaa"}, 16 * 128**2),
    "DeepVox, small": ({"steps": 30, "size": "small", "method": "deepvox"}, 32 * 128**2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--cases", type=int, default=4, help="how many of the training cases to use")
    call = parser.parse_args()
    listed = io.read_case_list(call.data / "aorta" / "cases.csv", ["input", "labels"])
    rows = [{"case": row.case, **row.paths} for row in listed if row.values["split"] == "train"][: call.cases]
    print("| network | seconds a step | million voxels a second | share for samples |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, name) for name in ("cases", "out", "cache")}
        io.write_table(paths["cases"], medengine.learning.columns(rows))
        common = {"validation": 0, "generated_chests": 0, "device": call.device, "threads": call.threads}
        for title, (values, voxels) in RUNS.items():
            effort = medengine.train("aorta", **paths, **common, **values).card.training["networks"][
                "segmenter"
            ]
            seconds, share = effort["step_seconds"], effort["sample_share"]
            print(f"| {title} | {seconds:.2f} | {voxels / seconds / 1e6:.1f} | {share:.0%} |", flush=True)


if __name__ == "__main__":
    main()
