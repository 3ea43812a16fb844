"""The aorta as a DICOM SEG, and its measurements as a structured report."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydicom.sr.codedict import codes

from medengine import Array, Result, io
from medengine_aorta.survey import Survey

SCT = codes.SCT
SITES = {
    "ascending": SCT.AscendingAorta,
    "arch": SCT.AorticArch,
    "descending": SCT.DescendingAorta,
    "sinuses": SCT.StructureOfSinusOfValsalva,
    "sinotubular_junction": SCT.AorticSinotubularJunction,
    "mid_ascending": SCT.AscendingAorta,
    "proximal_arch": SCT.AorticArch,
    "mid_arch": SCT.AorticArch,
    "proximal_descending": SCT.DescendingAorta,
    "mid_descending": SCT.DescendingAorta,
    "diaphragm": SCT.DescendingAorta,
    "abdominal": SCT.AbdominalAorta,
}

Ends = Callable[[list[float]], Array]
"""The callipers of the section at a point."""


def dicom_writers(survey: Survey, ends: Ends) -> dict[str, Callable[[Path], None]]:
    result, scan = survey.result, survey.case.inputs["input"]

    def title(kind: str) -> str:
        return f"Aorta {kind}, {'NEEDS REVIEW, ' if result.flags else ''}research use only"

    @functools.cache
    def segmentation() -> Any:
        return io.dicom_segmentation(
            result.images["mask"],  # type: ignore[arg-type]
            scan,
            {"aorta": SCT.ThoracicAorta},
            description=title("mask"),
            automatic="mask" not in survey.case.inputs,
        )

    def report() -> Any:
        groups, procedure = list(_groups(result, ends)), codes.LN.CTUnspecifiedBodyRegion
        return io.dicom_report(
            groups, scan, segmentation(), procedure=procedure, description=title("measurements")
        )

    return {
        "seg.dcm": lambda path: io.write_dicom(segmentation(), path),
        "sr.dcm": lambda path: io.write_dicom(report(), path),
    }


def _groups(result: Result, ends: Ends) -> Iterator[io.MeasurementGroup]:
    values = result.measurements
    # A flag's message may quote the size of an outline that is withheld.
    comments = [f"Needs review: {code}" for code in dict.fromkeys(flag.code for flag in result.flags)]
    comments += [finding.message for finding in result.findings]
    comments += [result.provenance["edge"], "Made by research software, not a medical device."]
    yield io.MeasurementGroup("thoracic aorta", SCT.ThoracicAorta, _stretch(values), comments, segment=1)
    for name, segment in values["segments"].items():
        widest = ends(segment["max_point_mm"])[0] if segment["max_point_mm"] else None
        yield io.MeasurementGroup(name, SITES[name], _stretch(segment, widest))
    for name, position in values["positions"].items():
        if position:
            longest, across = ends(position["point_mm"])
            sizes = [
                io.Quantity(SCT.LongAxis, position["max_diameter_mm"], "mm", line_mm=longest),
                io.Quantity(SCT.ShortAxis, position["perpendicular_diameter_mm"], "mm", line_mm=across),
                io.Quantity(SCT.Area, position["area_mm2"], "mm2"),
            ]
            yield io.MeasurementGroup(name.replace("_", " "), SITES[name], sizes)


def _stretch(values: dict[str, Any], widest: Array | None = None) -> list[io.Quantity]:
    return [
        io.Quantity(SCT.Diameter, values["max_diameter_mm"], "mm", SCT.Maximum, widest),
        io.Quantity(SCT.Diameter, values["mean_diameter_mm"], "mm", SCT.Mean),
        io.Quantity(SCT.Diameter, values["sd_diameter_mm"], "mm", SCT.StandardDeviation),
        io.Quantity(SCT.Length, values["length_mm"], "mm"),
        io.Quantity(SCT.Volume, values["volume_ml"], "ml"),
        io.Quantity(codes.DCM.CalciumVolume, values["calcium_volume_mm3"], "mm3"),
    ]
