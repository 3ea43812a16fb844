"""A frame's stored values."""

import io
import struct
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import pixel_array

from medengine.errors import InputError
from medengine.grid import Array
from medengine.io.dicom.headers import Header, read_dataset
from medengine.io.files import reading

PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
# pydicom's own decoders for these are GPL or absent; SimpleITK has GDCM's.
GDCM_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
PIXEL_MODULE = ("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation")
PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
JPEG_END = b"\xff\xd9"


class Pixels:
    """One file, read once, whose frames are decoded on demand."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.syntax = header.dataset.file_meta.TransferSyntaxUID
        with reading(header.file, "DICOM"), header.file.open("rb") as stream:
            self.content: bytes = stream.read()
            self.plain = self._plain_frames()
            self.dataset = read_dataset(io.BytesIO(self.content)) if self.plain is None else header.dataset

    def _plain_frames(self) -> Array | None:
        """A view of uncompressed 16-bit frames, which spares parsing the header again."""
        dataset, start = self.header.dataset, self.header.end
        if self.syntax not in PLAIN_SYNTAXES or dataset.BitsAllocated != 16:
            return None
        if not self.content.startswith(PIXEL_DATA_TAG, start):
            return None
        start += 12 if self.content[start + 4 : start + 8] in (b"OW\0\0", b"OB\0\0", b"UN\0\0") else 8
        shape = (int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns)
        size, (stated,) = (
            2 * shape[0] * shape[1] * shape[2],
            struct.unpack_from("<I", self.content, start - 4),
        )
        if len(self.content) - start < size:
            raise InputError(f"{self.header.file}: is truncated: part of its pixel data is missing")
        if not size <= stated < size + 2 * shape[2]:
            raise InputError(
                f"{self.header.file}: is corrupt: its pixel data does not fit its rows and columns"
            )
        dtype = "<i2" if dataset.PixelRepresentation else "<u2"
        return np.frombuffer(self.content, dtype, size // 2, start).reshape(shape)

    def frame(self, index: int) -> Array:
        with reading(self.header.file, "DICOM that can be decoded"):
            if self.plain is not None:
                # The bits above BitsStored may hold anything, such as an overlay.
                unused = 16 - self.dataset.get("BitsStored", 16)
                return np.asarray((self.plain[index] << unused) >> unused if unused else self.plain[index])
            if "PixelData" not in self.dataset and "FloatPixelData" not in self.dataset:
                raise InputError(f"{self.header.file}: is truncated: part of its pixel data is missing")
            if self.dataset.BitsAllocated == 1 and not self.syntax.is_compressed:
                return self._bits(index)
            if self.syntax in GDCM_SYNTAXES:
                return self._through_gdcm(index)
            return pixel_array(self.dataset, index=index)

    def _bits(self, index: int) -> Array:
        """One-bit frames follow each other with no padding; pydicom 3.0 fails on those that start mid-byte."""
        size = self.dataset.Rows * self.dataset.Columns
        start, skipped = divmod(index * size, 8)
        packed = np.frombuffer(self.dataset.PixelData, np.uint8, (skipped + size + 7) // 8, start)
        return np.unpackbits(packed, bitorder="little")[skipped : skipped + size].reshape(
            self.dataset.Rows, -1
        )

    def _through_gdcm(self, index: int) -> Array:
        """Hands SimpleITK one frame with no other attributes, so that it neither rescales nor inverts it."""
        import SimpleITK

        count = int(self.dataset.get("NumberOfFrames") or 1)
        encoded = get_frame(self.dataset.PixelData, index, number_of_frames=count)
        if JPEG_END not in encoded[-8:]:
            raise InputError(f"{self.header.file}: is truncated: its JPEG data has no end")
        bare = Dataset()
        bare.update({keyword: self.dataset[keyword].value for keyword in PIXEL_MODULE})
        bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "2.25.1"
        bare.SamplesPerPixel, bare.PhotometricInterpretation = 1, "MONOCHROME2"
        bare.add_new("PixelData", "OB", encapsulate([encoded]))
        bare.file_meta = FileMetaDataset()
        bare.file_meta.TransferSyntaxUID = self.syntax
        sitk: Any = SimpleITK
        with tempfile.TemporaryDirectory() as folder:
            bare.save_as(Path(folder, "frame.dcm"), enforce_file_format=True)
            image = sitk.ReadImage(str(Path(folder, "frame.dcm")), imageIO="GDCMImageIO")
        return np.asarray(sitk.GetArrayFromImage(image)).reshape(bare.Rows, bare.Columns)
