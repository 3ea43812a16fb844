"""The aorta pipeline's declaration. The work is in survey.py, which loads only when a case runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from medengine import (
    Case,
    FileInput,
    ImageInput,
    Job,
    MaskInput,
    Measurer,
    Pipeline,
    Result,
    Segmenter,
    Slot,
    UsageError,
    io,
)
from medengine_aorta import corrections
from medengine_aorta.anatomy import LABELS
from medengine_aorta.settings import AortaSettings

STRUCTURES = io.Structures(
    names={
        "aorta": ("aorta", "thoracic_aorta"),
        "brachiocephalic": ("brachiocephalic_trunk",),
        "left_carotid": ("common_carotid_artery_left",),
        "left_subclavian": ("subclavian_artery_left",),
    },
    # Ours, and TotalSegmentator's.
    codings=(LABELS, {"aorta": 52, "brachiocephalic": 54, "left_carotid": 58, "left_subclavian": 56}),
    max_volume_ml=2000,
)


def _read_prior(source: Any, job: Job) -> Any:
    from medengine_aorta.growth import read_prior

    return read_prior(source, job)


def _sections(survey: Any) -> Any:
    from medengine_aorta.report import sections

    return sections(survey)


class Aorta(Pipeline):
    """Thoracic aorta diameters on chest CT, from the valve to the diaphragm."""

    name = "aorta"
    Settings = AortaSettings
    inputs = {
        "input": ImageInput(
            "a chest CT: DICOM folder or zip, NIfTI, NRRD or MetaImage", "CT", required=False
        ),
        "mask": MaskInput(
            "an aorta mask to measure as it is, with or without its CT", STRUCTURES, like="input"
        ),
        "landmarks": FileInput("landmarks from 3D Slicer (.mrk.json)", corrections.read_corrections),
        "prior": FileInput("an earlier result or scan of this patient, for growth", _read_prior),
    }
    slots = {
        "segmentation": Slot(Segmenter, "network", images=("ct", "lungs"), labels=("aorta",)),
        "measurement": Slot(Measurer, "sweep", images=("ct",), labels=("aorta",)),
    }

    def implied_inputs(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """A result's mask has no branches, so their origins come from the landmarks beside it."""
        if not given.keys() & {"input", "mask"}:
            raise UsageError("plugin=aorta needs input= (a chest CT) or mask=")
        mask = given.get("mask")
        if not isinstance(mask, str | Path) or Path(mask).name != "mask.nii.gz":
            return {}
        beside = Path(mask).with_name(corrections.FILE)
        return {"landmarks": beside} if beside.is_file() else {}

    def demo(self) -> dict[str, Any]:
        from medengine_aorta.synthetic import generate_chest

        chest = generate_chest(seed=0)
        return {"input": chest.ct, "truth": chest.phantom}

    def run(self, case: Case) -> Result:
        from medengine_aorta.exports import writers
        from medengine_aorta.survey import survey

        if "dicom" in case.settings.export:
            io.check_dicom_export(case.inputs.get("input"))
        found = survey(case)
        files = found.result.files | writers(found)
        # A new result, since one that led back to itself would keep its scans in memory after use.
        return replace(found.result, files=files, report=lambda: _sections(found))
