"""A frame's stored values."""

import io
import struct

import numpy as np
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import pixel_array
from pydicom.pixels.utils import get_j2k_parameters

from medengine.errors import InputError
from medengine.grid import Array
from medengine.io.dicom.headers import Header, number, read_dataset
from medengine.io.files import reading

PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
# pydicom's own decoder for lossless JPEG is GPL, and its others hold the interpreter's lock.
CODECS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}
PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
MAX_PADDING = 0.02
JPEG_END = b"\xff\xd9"


class Pixels:
    """One file, read once, whose frames are decoded on demand."""

    def __init__(self, header: Header) -> None:
        self.header, self._tags = header, header.dataset
        with reading(header.file, "DICOM"), header.file.open("rb") as stream:
            self._syntax = self._tags.file_meta.TransferSyntaxUID
            self._shape = (self._tags.Rows, self._tags.Columns)
            self._count = int(number(self._tags, "NumberOfFrames") or 1)
            self.content: bytes = stream.read()
            self._plain = self._plain_frames()
            self._fragments = self._encapsulated()
            if self._plain is None and not self._fragments:
                self._tags = read_dataset(io.BytesIO(self.content))
                if "PixelData" not in self._tags and "FloatPixelData" not in self._tags:
                    raise self._truncated()

    def frame(self, index: int) -> Array:
        with reading(self.header.file, "DICOM that can be decoded"):
            if self._plain is not None:
                return self._stored_bits(self._plain[index], self._tags.get("BitsStored", 16))
            if self._syntax in CODECS:
                return self._decode(index)
            if self._tags.BitsAllocated == 1 and not self._syntax.is_compressed:
                return self._unpack(index)
            return pixel_array(self._tags, index=index)

    def _truncated(self) -> InputError:
        return InputError(f"{self.header.file}: is truncated: part of its pixel data is missing")

    def _plain_frames(self) -> Array | None:
        """A view of uncompressed 16-bit frames, which spares parsing the header again."""
        start = self.header.end
        if self._syntax not in PLAIN_SYNTAXES or self._tags.BitsAllocated != 16:
            return None
        if not self.content.startswith(PIXEL_DATA_TAG, start):
            return None
        start += 12 if self.content[start + 4 : start + 8] in (b"OW\0\0", b"OB\0\0", b"UN\0\0") else 8
        size = 2 * self._count * self._shape[0] * self._shape[1]
        if len(self.content) - start < size:
            raise self._truncated()
        if not size <= struct.unpack_from("<I", self.content, start - 4)[0] <= size * (1 + MAX_PADDING):
            raise InputError(f"{self.header.file}: is corrupt: its pixels do not fit its rows and columns")
        return np.frombuffer(self.content, "<u2", size // 2, start).reshape(-1, *self._shape)

    def _encapsulated(self) -> bytes:
        start = self.header.end
        found = self._syntax in CODECS and self.content.startswith(PIXEL_DATA_TAG, start)
        return self.content[start + 12 :] if found else b""

    def _stored_bits(self, words: Array, bits: int) -> Array:
        """Gives the values their sign. The bits above those stored may hold anything, such as an overlay."""
        values = words.view(f"{'i' if self._tags.PixelRepresentation else 'u'}{words.itemsize}")
        unused = max(8 * words.itemsize - bits, 0)
        return np.asarray((values << unused) >> unused) if unused else values

    def _decode(self, index: int) -> Array:
        import imagecodecs

        encoded = get_frame(self._fragments or self._tags.PixelData, index, number_of_frames=self._count)
        # The decoders fill in what is missing.
        if JPEG_END not in encoded[-16:]:
            raise self._truncated()
        words = getattr(imagecodecs, CODECS[self._syntax])(encoded)
        if words.shape != self._shape:
            raise InputError(f"{self.header.file}: is corrupt: its pixels do not fit its rows and columns")
        # Where they differ, a JPEG 2000 stream's own precision is the true one.
        stream = get_j2k_parameters(encoded) if self._syntax in uid.JPEG2000TransferSyntaxes else {}
        bits = int(str(stream.get("precision", self._tags.BitsStored)))
        return self._stored_bits(words if bits <= 8 * words.itemsize else words.astype(np.uint16), bits)

    def _unpack(self, index: int) -> Array:
        """One-bit frames have no padding between them; pydicom 3.0 fails on those that start mid-byte."""
        size = self._shape[0] * self._shape[1]
        start, skipped = divmod(index * size, 8)
        packed = np.frombuffer(self._tags.PixelData, np.uint8, (skipped + size + 7) // 8, start)
        return np.unpackbits(packed, bitorder="little")[skipped : skipped + size].reshape(self._shape)
