"""Which files a reader may open when it is given a path."""

import re
from collections.abc import Sequence
from pathlib import Path

from medengine.io.volume import b_value_file, volume_suffix

DETACHED = (".mhd", ".nhdr")
MAX_HEADER_BYTES = 1 << 16
_DATA_FILE = re.compile(r"^\s*(?:ElementDataFile\s*=|data ?file\s*:)\s*(.+?)\s*$", re.I | re.M)


def files_of(source: Path | Sequence[Path], *, image: bool) -> list[Path]:
    """With a folder go its files. With an image go its voxel data, its b-values or the other slices."""
    if not isinstance(source, Path):
        return list(source)
    if source.is_dir() or (source.name.upper() == "DICOMDIR" and source.is_file()):
        from medengine.io.dicom.headers import walk

        return list(walk(source if source.is_dir() else source.parent))
    if not image or source.suffix.lower() == ".zip" or not source.is_file():
        return [source]
    if (suffix := volume_suffix(source)) is None:
        return _beside(source)
    if suffix in DETACHED:
        with source.open(encoding="utf-8", errors="replace") as header:
            named = _DATA_FILE.search(header.read(MAX_HEADER_BYTES))
        # Voxels may also be spread over a list or a pattern of files.
        return [source, data] if named and (data := source.parent / named[1]).is_file() else _beside(source)
    return [source, *filter(None, [b_value_file(source)])]


def _beside(file: Path) -> list[Path]:
    return sorted(other for other in file.parent.iterdir() if other.is_file())
