"""The pancreas pipeline's declaration. The work is in workup.py, which loads only when a case runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import Field

import medengine
from medengine import (
    Case,
    FileInput,
    ImageInput,
    Measurer,
    Pipeline,
    Registrar,
    Result,
    Segmenter,
    Slot,
    UsageError,
)
from medengine_pdac.names import LABELS

REGISTRATION = Slot(Registrar, "deeds", images=("fixed", "moving"))


class PhaseSettings(medengine.Settings):
    check_phases: bool = Field(True, description="refuse phases whose contrast says that they are swapped")


class Pdac(Pipeline):
    """Pancreas, duct and tumours on venous and arterial CT, with a model from medengine train."""

    name = "pdac"
    Settings = PhaseSettings
    inputs = {
        "venous": ImageInput("the venous phase", "CT", required=False),
        "arterial": ImageInput("the arterial phase, on any grid", "CT", required=False),
        "input": FileInput("instead of those two: a DICOM study with both phases", lambda path, job: None),
    }
    slots = {
        "registration": REGISTRATION,
        "segmentation": Slot(Segmenter, "alignment", ("venous", "arterial", "aligned"), ("pancreas",)),
        "measurement": Slot(Measurer, "duct", images=("ct",), labels=tuple(LABELS)),
    }

    def implied_inputs(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if not given.keys() & {"venous", "input"}:
            raise UsageError(
                "plugin=pdac needs venous= (the venous phase) or input= (a study with both phases)"
            )
        return dict.fromkeys(("venous", "arterial"), given["input"]) if "input" in given else {}

    def demo(self) -> dict[str, Any]:
        from medengine_pdac.synthetic import generate

        abdomen = generate(seed=0, tumour=True)
        return {"venous": abdomen.venous, "arterial": abdomen.arterial, "truth": abdomen.labels}

    def run(self, case: Case) -> Result:
        from medengine_pdac.workup import work_up

        return work_up(case)
