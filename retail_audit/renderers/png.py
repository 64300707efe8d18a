"""A chart's PNG file. Pillow's writer spends longer choosing a filter for each row than the chart takes to draw."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_LEVEL = 3


def encode_png(image: Image.Image) -> bytes:
    """Encode an RGB image with unfiltered rows, which for a chart compress nearly as well."""
    rows = np.zeros((image.height, 1 + 3 * image.width), np.uint8)  # Each starts with its filter's number.
    rows[:, 1:] = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, -1)
    header = struct.pack(">IIBBBBB", *image.size, 8, 2, 0, 0, 0)  # 8 bits a channel, RGB, not interlaced.
    return _SIGNATURE + _chunk(b"IHDR", header) + _chunk(b"IDAT", zlib.compress(rows.data, _LEVEL)) + _chunk(b"IEND")


def as_pillow_writes(png: bytes) -> bytes:
    """The same pixels, in the file whose hash older runs hold."""
    file = io.BytesIO()
    Image.open(io.BytesIO(png)).save(file, "PNG", compress_level=3)
    return file.getvalue()


def _chunk(kind: bytes, data: bytes = b"") -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
