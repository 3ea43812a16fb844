"""Measurements as a DICOM structured report of template TID 1500."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from medengine.grid import Array
from medengine.image import Image
from medengine.io.dicom.headers import quiet_pydicom
from medengine.io.dicom_export import MAKER, join_study, new_series, stand_in

SERIES_NUMBER = 9002
DEVICE_UID = generate_uid(entropy_srcs=[MAKER])
UNITS = {"mm": "millimeter", "mm2": "square millimeter", "mm3": "cubic millimeter", "ml": "milliliter"}


@dataclass(frozen=True, eq=False)
class Quantity:
    name: Code
    value: float | None
    """None was not measured, and is left out."""
    unit: str
    """One of UNITS."""
    derivation: Code | None = None
    line_mm: Array | None = None
    """The LPS points (n, 3) between which it was measured."""


@dataclass(frozen=True)
class MeasurementGroup:
    name: str
    site: Code
    quantities: Sequence[Quantity]
    comments: Sequence[str] = ()
    segment: int | None = None
    """The number of the segment that it describes, if it describes a whole one. Then it may hold no line."""


def dicom_report(
    groups: Sequence[MeasurementGroup],
    scan: Image,
    segmentation: Dataset,
    *,
    procedure: Code,
    description: str,
) -> Dataset:
    """An unverified Comprehensive 3D SR. A group with neither a value nor a comment is left out."""
    with quiet_pydicom():
        device = sr.DeviceObserverIdentifyingAttributes(DEVICE_UID, name=MAKER)
        observer = sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device))
        told = [one for one in groups if one.comments or any(q.value is not None for q in one.quantities)]
        content = sr.MeasurementReport(observer, procedure, [_group(one, segmentation) for one in told])
        report = sr.Comprehensive3DSR(
            [*map(stand_in, scan.source.dicom_headers), segmentation],
            content,
            is_complete=True,
            **new_series(SERIES_NUMBER, description),
        )
        return join_study(report, scan.source)


def _group(group: MeasurementGroup, segmentation: Dataset) -> Any:
    tracking = sr.TrackingIdentifier(generate_uid(None), group.name)
    shared: dict[str, Any] = {
        "finding_sites": [sr.FindingSite(group.site)],
        "measurements": [
            _measurement(one, one.value, segmentation) for one in group.quantities if one.value is not None
        ],
    }
    if group.segment is None:
        content: Any = sr.MeasurementsAndQualitativeEvaluations(tracking, **shared)
    else:
        segment = sr.ReferencedSegment(
            segmentation.SOPClassUID,
            segmentation.SOPInstanceUID,
            group.segment,
            source_series=sr.SourceSeriesForSegmentation(
                segmentation.ReferencedSeriesSequence[0].SeriesInstanceUID
            ),
        )
        content = sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            tracking, referenced_segment=segment, **shared
        )
    for comment in group.comments:
        content[0].ContentSequence.append(sr.TextContentItem(codes.DCM.Comment, comment, "CONTAINS"))
    return content


def _measurement(quantity: Quantity, value: float, segmentation: Dataset) -> sr.Measurement:
    places = None
    if quantity.line_mm is not None:
        places = [
            sr.CoordinatesForMeasurement3D("POLYLINE", quantity.line_mm, segmentation.FrameOfReferenceUID)
        ]
    unit = Code(quantity.unit, "UCUM", UNITS[quantity.unit])
    return sr.Measurement(
        quantity.name, value, unit, derivation=quantity.derivation, referenced_coordinates=places
    )
