"""The prostate pipeline's declaration. The work is in study.py, which loads only when a case runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

import medengine
from medengine import (
    Case,
    FileInput,
    ImageInput,
    MaskInput,
    Measurer,
    Pipeline,
    Registrar,
    Result,
    Segmenter,
    Slot,
    UsageError,
    learning,
)
from medengine_prostate.names import GLAND, LABELS, SEQUENCES

IMAGES = {
    "t2": ImageInput("the axial T2-weighted scan", "MR", required=False),
    "adc": ImageInput("the ADC map", "MR", required=False),
    "dwi": ImageInput("the diffusion-weighted scan; of several b-values the highest", "MR", required=False),
}
REGISTRATION = Slot(Registrar, "shape", images=("fixed", "moving"), labels=("fixed_mask", "moving_mask"))


class Prostate(Pipeline):
    """The gland, and aggressive and non-aggressive lesions, on prostate MRI."""

    name = "prostate"
    inputs = {
        "input": FileInput("one DICOM study that holds T2, ADC and DWI", lambda path, job: None),
        **IMAGES,
        "gland": MaskInput("a mask of the gland, used as it is", GLAND, like="t2"),
    }
    slots = {
        "gland_segmentation": Slot(Segmenter, "prostate_gland", images=SEQUENCES, labels=("gland",)),
        "registration": REGISTRATION,
        "lesion_segmentation": Slot(Segmenter, "prostate_patches", images=(*SEQUENCES, "gland")),
        "measurement": Slot(Measurer, "prostate_intensities", images=SEQUENCES, labels=tuple(LABELS)),
    }

    class Settings(medengine.Settings):
        psa: float | None = Field(None, ge=0, le=20_000, description="serum PSA in ng/ml, for PSA density")
        align: Literal["auto", "headers"] = Field(
            "auto", description="auto registers ADC and DWI where that improves on the headers; or headers"
        )

    def implied_inputs(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if not given.keys() & {"input", "t2"}:
            raise UsageError("plugin=prostate needs t2= with adc= and dwi=, or input= (one DICOM study)")
        return dict.fromkeys(SEQUENCES, given["input"]) if "input" in given else {}

    def demo(self) -> dict[str, Any]:
        from medengine_prostate.synthetic import DEMO_SEED, generate_study

        study = generate_study(DEMO_SEED, lesions=(2, 1))
        return {**study.images, "truth": study}

    def run(self, case: Case) -> Result:
        learning.refuse_demo_models(case, self.name)

        from medengine_prostate.study import examine

        return examine(case)
