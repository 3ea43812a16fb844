"""Labels as a DICOM segmentation with a frame on each of the scan's own slices."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from medengine import ops
from medengine._version import VERSION
from medengine.grid import Array
from medengine.image import Image, Labels, Source
from medengine.io.dicom.frames import Frame, frames_of
from medengine.io.dicom.headers import Header, quiet_pydicom
from medengine.io.dicom.layout import grid_of
from medengine.io.dicom.stacks import normal_of
from medengine.io.dicom_export import MAKER, check_dicom_export, join_study, new_series, stand_in

SERIES_NUMBER = 9001


def dicom_segmentation(
    labels: Labels, scan: Image, structures: Mapping[str, Code], *, description: str, automatic: bool = True
) -> Dataset:
    """A binary segment for each of `structures`: a label's name, and the code of its anatomy."""
    check_dicom_export(scan)
    with quiet_pydicom():
        frames = _frames(scan.source)
        slices = [_slice(frame, frames[0], scan) for frame in frames]
        segmentation = highdicom.seg.Segmentation(
            slices,
            _on_slices(labels, list(structures), frames),
            "BINARY",
            [_segment(number, *named, automatic) for number, named in enumerate(structures.items(), start=1)],
            # Readers that take the frames for one evenly spaced volume misplace all that follow a gap.
            omit_empty_frames=False,
            **new_series(SERIES_NUMBER, description),
        )
        _refer_to_frames(segmentation, {one.SOPInstanceUID: f for one, f in zip(slices, frames, strict=True)})
        return join_study(segmentation, scan.source)


def _frames(source: Source) -> list[Frame]:
    headers = [Header(Path(source.name), dataset, 0, has_pixels=True) for dataset in source.dicom_headers]
    found = [{frame.index: frame for frame in frames_of(header)} for header in headers]
    return [found[header][index] for header, index in source.dicom_frames]


def _slice(frame: Frame, first: Frame, scan: Image) -> Dataset:
    """A frame as a classic slice. highdicom takes neither several multi-frame files nor a part of one."""
    dataset = stand_in(first.header.dataset)
    del dataset.SOPClassUID, dataset.SOPInstanceUID
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid(None)
    dataset.Rows, dataset.Columns = first.shape
    dataset.ImagePositionPatient = _decimals(frame.position)
    dataset.ImageOrientationPatient = _decimals(first.orientation)
    dataset.PixelSpacing = _decimals(first.pixel_mm)
    dataset.SliceThickness = _decimals([first.number("SliceThickness") or scan.grid.spacing_mm[0]])[0]
    for keyword in ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"):
        if first.text(keyword):
            dataset[keyword] = first.tags[keyword]
    return dataset


def _decimals(values: Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(value)) for value in values]


def _on_slices(labels: Labels, names: Sequence[str], frames: Sequence[Frame]) -> Array:
    """Segment numbers at each slice's true position: the labels' grid may have been evened out."""
    pixels = np.zeros((len(frames), *frames[0].shape), np.uint8)
    normal = normal_of(frames[0])
    for number, name in enumerate(names, start=1):
        mask = labels.select(name)
        for plane, frame in zip(pixels, frames, strict=True):
            grid = grid_of(frames[0], np.array(frame.position), normal, 1, frame.header.file)
            plane[ops.resample(mask, grid, threads=1).array[0] > 0.5] = number
    return pixels


def _segment(number: int, name: str, anatomy: Code, automatic: bool) -> highdicom.seg.SegmentDescription:
    family = codes.DCM.ArtificialIntelligence if automatic else codes.DCM.ManualProcessing
    return highdicom.seg.SegmentDescription(
        number,
        name,
        codes.SCT.AnatomicalStructure,
        anatomy,
        "AUTOMATIC" if automatic else "SEMIAUTOMATIC",
        highdicom.AlgorithmIdentificationSequence(MAKER, family, VERSION),
    )


def _refer_to_frames(segmentation: Dataset, frames: Mapping[str, Frame]) -> None:
    """Put the real instances, and the frames in them, in the place of the classic slices."""
    for groups in segmentation.PerFrameFunctionalGroupsSequence:
        item = groups.DerivationImageSequence[0].SourceImageSequence[0]
        frame = frames[item.ReferencedSOPInstanceUID]
        item.update(_reference(frame.header))
        if "NumberOfFrames" in frame.header.dataset:
            item.ReferencedFrameNumber = frame.index + 1
    instances = [_reference(header) for header in dict.fromkeys(frame.header for frame in frames.values())]
    segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence = instances
    segmentation.SourceImageSequence = instances


def _reference(header: Header) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID = header.dataset.SOPClassUID
    item.ReferencedSOPInstanceUID = header.dataset.SOPInstanceUID
    return item
