"""DICOM segmentations: binary, fractional and label map."""

import hashlib
from pathlib import Path

import numpy as np

from medengine.errors import InputError
from medengine.grid import Array, Grid
from medengine.image import Image, Source
from medengine.io.dicom.frames import Frame, frames_of
from medengine.io.dicom.headers import Header, dicom_files, quiet_pydicom, read_header, read_headers, text
from medengine.io.dicom.layout import OFF_LINE_MM, grid_of
from medengine.io.dicom.pixels import Pixels
from medengine.io.dicom.stacks import normal_of
from medengine.io.files import listed
from medengine.io.volume import Segment


class Segmentation:
    """The segments of one file. Writers leave empty frames out, so the grid is rebuilt from the others."""

    def __init__(self, path: Path, like: Image | None) -> None:
        with quiet_pydicom():
            header, self._pixels = _open(path)
            self._frames = frames_of(header)
            if len(self._frames) != int(header.dataset.get("NumberOfFrames") or 1):
                raise InputError(f"{path}: is truncated or corrupt: not every frame says where it lies")
            self.segments = [
                Segment(str(item.get("SegmentLabel") or ""), int(item.SegmentNumber))
                for item in header.dataset.SegmentSequence
                if item.SegmentNumber
            ]
            self.grid = _grid(self._frames, like, path)
        self.source = Source(hashlib.sha256(self._pixels.content).hexdigest(), name=str(path))

    def voxels(self, segment: Segment) -> Array:
        dataset = self._pixels.header.dataset
        kind = text(dataset, "SegmentationType")
        half = dataset.get("MaximumFractionalValue", 255) / 2 if kind == "FRACTIONAL" else 0.5
        inside = np.zeros(self.grid.shape, bool)
        places = self.grid.to_index([frame.position for frame in self._frames])[:, 0]
        with quiet_pydicom():
            for frame, planes in zip(self._frames, self._planes(places), strict=True):
                if kind == "LABELMAP":
                    inside[planes] |= self._pixels.frame(frame.index) == segment.value
                elif frame.tags.ReferencedSegmentNumber == segment.value:
                    inside[planes] |= self._pixels.frame(frame.index) >= half
        return inside

    def _planes(self, places: Array) -> list[Array]:
        """The planes that each frame fills: those to which it is nearest, if it reaches them."""
        known, which = np.unique(places.round(2), return_inverse=True)
        apart = np.abs(np.arange(self.grid.shape[0])[:, None] - known)
        even = np.abs(known - known.round()).max() < 0.2
        reach = 0.5 if even else np.diff(known).max() / 2 + 0.01
        if not even and (thickness := self._frames[0].number("SliceThickness")):
            reach = min(reach, max(1, thickness / self.grid.spacing_mm[0]))
        nearest = np.where(apart.min(axis=1) <= reach, apart.argmin(axis=1), -1)
        return [np.flatnonzero(nearest == place) for place in which]


def _open(path: Path) -> tuple[Header, Pixels]:
    with (
        dicom_files(path) if path.is_dir() or read_header(path) is None else dicom_files([path]) as (files, _)
    ):
        headers = read_headers(files)
        found = [header for header in headers if text(header.dataset, "Modality") == "SEG"]
        if len(found) == 1:
            return found[0], Pixels(found[0])
    if found:
        raise InputError(
            f"{path}: holds several segmentations; give one of {listed([one.file for one in found])}"
        )
    kinds = sorted({text(header.dataset, "Modality")[:8] for header in headers})
    raise InputError(
        f"{path}: holds no mask file or DICOM SEG" + f", only DICOM {listed(kinds)}" * bool(kinds)
    )


def _grid(frames: list[Frame], like: Image | None, path: Path) -> Grid:
    first, normal = frames[0], normal_of(frames[0])
    positions = np.array([frame.position for frame in frames])
    heights, unique = np.unique((positions @ normal).round(2), return_index=True)
    start, end = positions[unique[0]], positions[unique[-1]]
    if len(heights) > 1:
        count = round((heights[-1] - heights[0]) / _step_mm(np.diff(heights))) + 1
        step = (end - start) / (count - 1)
    else:
        count, step = (
            1,
            normal * abs(first.number("SpacingBetweenSlices") or first.number("SliceThickness") or 1),
        )
    grid = grid_of(first, start, step, count, path)
    aside = np.abs(grid.to_index(positions)[:, 1:] * grid.spacing_mm[1:]).max()
    if aside > OFF_LINE_MM or np.ptp([frame.orientation for frame in frames], axis=0).max() > 1e-3:
        raise InputError(f"{path}: its frames are not parallel slices on one line")
    # An empty plane at each end shows that the structure ends there, and is not cut by the scan's edge.
    middle = np.divide(first.shape, 2)
    beyond = grid.to_world([[-1, *middle], [count, *middle]])
    before, after = like.grid.contains(beyond) if like is not None else [_source_slices(first) > count] * 2
    return grid_of(first, start - step * before, step, count + int(before) + int(after), path)


def _step_mm(gaps: Array) -> float:
    """The usual gap between frames, evened out over those like it, since positions are rounded."""
    usual = np.quantile(gaps, 0.5, method="lower")
    return float(gaps[np.abs(gaps - usual) < 0.2 * usual].mean())


def _source_slices(frame: Frame) -> int:
    series = frame.header.dataset.get("ReferencedSeriesSequence") or ()
    return sum(len(item.get("ReferencedInstanceSequence") or ()) for item in series)
