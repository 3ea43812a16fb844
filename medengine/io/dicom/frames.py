"""One slice and what its header says of it, the same for classic and for enhanced multi-frame files."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset

from medengine.errors import InputError
from medengine.io.dicom.headers import Header, number, numbers, text
from medengine.io.files import check_voxel_count, reading

NOT_SLICES = re.compile(r"LOCALIZER|SCOUT|TOPOGRAM|SCREEN ?S|DOSE|MOSAIC|PROJECTION IMAGE")
NOT_SCANS = {"SEG", "RTDOSE", "RTSTRUCT", "SR", "PR", "KO", "DOC"}
SLICE_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.{kind}" for kind in ("2", "2.1", "2.2", "4", "4.1", "4.4"))
B_VALUE = 0x00189087
PRIVATE_B_VALUES = {"SIEMENS": 0x0019100C, "GE": 0x00431039, "PHILIPS": 0x20011003}
GE_B_VALUE_BIAS = 1_000_000_000

FUNCTIONAL_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "CTImageFrameTypeSequence",
    "CTReconstructionSequence",
    "MRImageFrameTypeSequence",
    "MRDiffusionSequence",
    "MREchoSequence",
    "CardiacSynchronizationSequence",
    "SegmentIdentificationSequence",
)


@dataclass(frozen=True, eq=False)
class Frame:
    header: Header
    index: int
    tags: Dataset
    """The file's attributes, overlaid with this frame's functional groups."""
    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_mm: tuple[float, ...]
    """The step between rows, then between columns."""
    shape: tuple[int, int]

    def text(self, keyword: str) -> str:
        return text(self.tags, keyword)

    def number(self, keyword: str) -> float | None:
        return number(self.tags, keyword)

    @property
    def image_type(self) -> str:
        return (self.text("FrameType") or self.text("ImageType")).upper()

    @property
    def seconds(self) -> float | None:
        """The time of day at which it was acquired."""
        stamps = (self.text(keyword)[8:] for keyword in ("FrameAcquisitionDateTime", "AcquisitionDateTime"))
        clock = next(stamps) or self.text("AcquisitionTime").replace(":", "") or next(stamps)
        found = re.match(r"(\d\d)(\d\d)(\d\d(?:\.\d+)?)?", clock)
        return int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3] or 0) if found else None

    @property
    def b_value(self) -> float | None:
        if self.text("Modality") != "MR":
            return None
        maker = self.text("Manufacturer").upper()
        private = [tag for name, tag in PRIVATE_B_VALUES.items() if maker.startswith(name)]
        for tag in (B_VALUE, *private):
            if tag in self.tags and (value := _first_number(self.tags[tag].value, maker)) is not None:
                return value % GE_B_VALUE_BIAS
        found = re.search(r"ep_b(\d+)", self.text("SequenceName"))
        return float(found[1]) if found else None


def _first_number(value: Any, maker: str) -> float | None:
    """A private attribute whose creator was removed comes as bytes: text, or a float from Philips."""
    if isinstance(value, bytes) and maker.startswith("PHILIPS"):
        return float(memoryview(value).cast("f")[0]) if len(value) == 4 else None
    found = re.search(r"\d+(\.\d+)?", value.decode("latin-1") if isinstance(value, bytes) else str(value))
    return float(found[0]) if found else None


def frames_of(header: Header) -> list[Frame]:
    """The frames of a file that say where they lie."""
    dataset = header.dataset
    with reading(header.file, "DICOM"):
        if not header.has_pixels or "Rows" not in dataset:
            return []
        shape, count = (dataset.Rows, dataset.Columns), int(number(dataset, "NumberOfFrames") or 1)
        check_voxel_count((count, *shape), header.file)
        each = _frame_tags(dataset) if "PerFrameFunctionalGroupsSequence" in dataset else [dataset]
        frames = []
        for index, tags in enumerate(each if len(each) == count else []):
            place = [numbers(tags, key) for key in ("ImagePositionPatient", "ImageOrientationPatient")]
            pixel_mm = numbers(tags, "PixelSpacing")
            if [len(values) for values in (*place, pixel_mm)] == [3, 6, 2] and _is_plane(place[1]):
                frames.append(Frame(header, index, tags, place[0], place[1], pixel_mm, shape))
        return frames


def _is_plane(orientation: tuple[float, ...]) -> bool:
    """Whether it is two unit directions near right angles. Screenshots often carry zeros instead."""
    row, column = orientation[:3], orientation[3:]
    lengths = math.hypot(*row), math.hypot(*column), math.dist(row, column) / math.sqrt(2)
    return all(abs(length - 1) < 0.1 for length in lengths)


def _frame_tags(dataset: Dataset) -> list[Dataset]:
    def overlay(base: dict[Any, Any], groups: Iterable[Dataset]) -> dict[Any, Any]:
        elements = dict(base)
        for group in groups:
            for keyword in FUNCTIONAL_GROUPS:
                for item in group.get(keyword) or ():
                    elements.update(item.items())
        return elements

    shared = overlay(dict(dataset.items()), dataset.get("SharedFunctionalGroupsSequence") or ())
    return [Dataset(overlay(shared, [group])) for group in dataset.PerFrameFunctionalGroupsSequence]


def scan_frames(header: Header) -> list[Frame]:
    """The frames that are slices of a scan: no localizers, reports, screenshots or segmentations."""
    dataset = header.dataset
    if text(dataset, "Modality") in NOT_SCANS or not text(dataset, "PhotometricInterpretation").startswith(
        "MONO"
    ):
        return []
    return [frame for frame in frames_of(header) if not NOT_SLICES.search(frame.image_type)]


def is_cut_slice(header: Header) -> bool:
    """Whether a file is, or may be, a CT or MR image that ends before its pixels."""
    if header.has_pixels:
        return False
    dataset = header.dataset
    kind = text(dataset, "SOPClassUID") or text(dataset.file_meta, "MediaStorageSOPClassUID")
    return any(known.startswith(kind) for known in SLICE_CLASSES) if kind else not len(dataset)


def check_whole(headers: Iterable[Header], series_uid: str | None) -> None:
    """Refuses a cut slice, unless it is known to be of another series."""
    for header in filter(is_cut_slice, headers):
        if series_uid is None or series_uid.startswith(text(header.dataset, "SeriesInstanceUID")):
            raise InputError(f"{header.file}: is truncated or corrupt: it ends before its pixel data")
