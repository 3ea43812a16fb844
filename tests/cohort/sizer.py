"""A plugin for the cohort's tests. It counts bright voxels, keeps a log, and misbehaves when asked."""

import ctypes
import datetime
import functools
import itertools
import os
import signal
import time
from pathlib import Path

import numpy as np
from pydantic import Field

import medengine
from medengine import FileInput, Finding, Flag, ImageInput, Labels, Measurement, Result, Slot, hookimpl, io

LARGE = 20


def log(event, what=""):
    with Path(os.environ["SIZER_LOG"]).open("a") as file:
        file.write(f"{event} {what} {os.getpid()}\n")


def logged(event):
    """What each such event was about, and in which process."""
    lines = [line.split(" ") for line in Path(os.environ["SIZER_LOG"]).read_text().splitlines()]
    return [(what, int(pid)) for name, what, pid in lines if name == event]


def wait_until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.01)


class Count(medengine.Measurer):
    name = "count"

    class Settings(medengine.Settings):
        model: Path | None = None

    def provenance(self):
        return {"model_sha256": self.settings.model and io.file_sha256(self.settings.model)}

    @functools.cached_property
    def factor(self):
        log("load")
        return int(self.settings.model.read_text()) if self.settings.model else 1

    def measure(self, segmentation, images):
        return Measurement({"size": int(segmentation.labels.array.sum()) * self.factor})


IMPORTS = itertools.count()


def misbehave(trick, size):
    if trick == "hang":
        ctypes.PyDLL(None).sleep(3600)  # It holds the interpreter's lock, as native code may.
    elif trick == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif trick == "memory":
        raise MemoryError
    elif trick == "bug":
        raise KeyError("oops")
    elif trick == "half_loaded" and next(IMPORTS) == 0:
        raise ImportError("cannot import name 'x' from partially initialized module 'y'")
    elif trick == "stall":
        time.sleep(3600)
    elif trick == "gate":
        wait_until(lambda: logged("open"))
    elif trick == "await_reading":
        wait_until(lambda: len(logged("read")) > 1, 30)
    elif trick == "slow":
        time.sleep(0.02)
    elif size == 0:
        raise medengine.CaseFailed("empty", "nothing is bright")


class Sizer(medengine.Pipeline):
    name = "sizer"
    inputs = {
        "input": ImageInput("a scan"),
        "extra": FileInput("any file", lambda path, job: log("read")),
        "prior": FileInput("an earlier result", lambda path, job: io.read_result(Path(path))),
    }
    slots = {"measurement": Slot(medengine.Measurer, "count")}

    class Settings(medengine.Settings):
        trick: str | None = None
        height_cm: float | None = Field(None, ge=50, le=260)
        weight_kg: float | None = None
        date: datetime.date | None = Field(None, exclude=True)
        prior_date: datetime.date | None = Field(None, exclude=True)

    def run(self, case):
        image, settings = case.inputs["input"], case.settings
        mask = Labels((image.array > 500).astype(np.uint8), image.grid, {"bright": 1})
        log("compute", int(mask.array.sum()))
        misbehave(settings.trick, mask.array.sum())
        size = case.measure("measurement", medengine.Segmentation(mask)).values["size"]
        values = {"size": size, "height_cm": settings.height_cm, "weight_kg": settings.weight_kg}
        if prior := case.inputs.get("prior"):
            days = (settings.date - settings.prior_date).days
            values["growth"] = {"change": size - prior["measurements"]["size"], "days": days}
        result = Result(measurements=values, images={"mask": mask}, report=list)
        result.findings += [Finding("large", "all", "It is large")] * (size >= LARGE)
        result.flags += [Flag("odd", f"{image.source.name} is odd")] * (settings.trick == "flag")
        if settings.trick == "bulky":
            result.files["bulk.bin"] = lambda path: path.write_bytes(bytes(2_000_000))
        return result


class Pair(medengine.Pipeline):
    name = "pair"
    inputs = {"venous": ImageInput("a phase", "CT"), "arterial": ImageInput("another", "CT")}

    def run(self, case):
        sizes = {key: int((image.array > 500).sum()) for key, image in case.inputs.items()}
        lesions = [{"score": 0.5, "point_mm": [1, 2, 3]}] * (sizes["venous"] > 5)
        return Result(measurements=sizes | {"lesions": lesions}, report=list)


@hookimpl
def medengine_pipeline():
    return [Sizer, Pair]


@hookimpl
def medengine_measurement():
    return [Count]
