"""The chart that a model sees. It is drawn from the observation alone, and its file has no metadata."""

import io
import math
import struct
import zlib
from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from retail_audit.core.arrays import Floats, Ints

SIZE = 512, 384
_LEFT, _TOP, _RIGHT, _BOTTOM = 70, 34, 490, 332
_FINER = 2  # The line is drawn larger and scaled down, which smooths it.
_DOT = 4  # The radius of the mark on the latest price.
_REACH = _DOT + 2  # No ink lies further from the line's middle.
_STRIP = 36  # The width that is blended at a time.
_SMALLEST_SPAN = 0.05  # In percent, so that a flat price still has an axis.
_INK, _GRID, _LINE = "#222222", "#e2e2e2", "#1f5fa8"
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_LEVEL = 3


def draw_chart(prices: Floats, minutes: int | None) -> bytes:
    """A PNG of the last `minutes` prices, or of all, as the change from the day's first in percent."""
    change = (prices[-(minutes or len(prices)) :] - prices[0]).round(4) * (100 / prices[0])
    margin = max(float(np.ptp(change)), _SMALLEST_SPAN) * 0.06 + max(_SMALLEST_SPAN - float(np.ptp(change)), 0) / 2
    low, high, span = change.min() - margin, change.max() + margin, max(len(change) - 1, 1)

    def x_of(ago: Any) -> Any:
        return _RIGHT - ago / span * (_RIGHT - _LEFT)

    def y_of(percent: Any) -> Any:
        return _BOTTOM - (percent - low) / (high - low) * (_BOTTOM - _TOP)

    image = Image.new("RGB", SIZE, "white")
    pen = ImageDraw.Draw(image)
    step = _round_step((high - low) / 6)
    decimals = max(0, -math.floor(math.log10(step)))
    for index in range(math.ceil(low / step), math.floor(high / step) + 1):
        y = round(y_of(index * step))
        pen.line([(_LEFT, y), (_RIGHT, y)], _GRID if index else "#999999")
        _write(pen, _LEFT - 7, y, f"{index * step:+.{decimals}f}%" if index else "0%", "rm")
    for ago in range(0, span + 1, max(1, round(_round_step(span / 6)))):
        x = round(x_of(ago))
        pen.line([(x, _TOP), (x, _BOTTOM)], _GRID)
        _write(pen, x, _BOTTOM + 18, str(ago or "now"), "ms")
    pen.line([(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], _INK)
    _write(pen, _LEFT, 10, "Change from the day's first price", "la")
    _write(pen, (_LEFT + _RIGHT) // 2, _BOTTOM + 28, "Trading minutes ago", "mt")

    points = (np.column_stack([x_of(np.arange(len(change))[::-1]), y_of(change)]) * _FINER).round().astype(int)
    _trace(image, points)
    return encode_png(image)


def _trace(image: Image.Image, points: Ints) -> None:
    """Draw the price line. It is blended only where it passes, since a blank pixel costs as much as any other."""
    fine = Image.new("L", (SIZE[0] * _FINER, SIZE[1] * _FINER))
    pen = ImageDraw.Draw(fine)
    pen.line(points.ravel().tolist(), 255, 2 * _FINER)
    pen.circle(points[-1].tolist(), _DOT * _FINER, 255)
    xs, ys = (points / _FINER).T
    edges = np.arange(_LEFT - _REACH, _RIGHT + _REACH, _STRIP)
    firsts, lasts = xs.searchsorted(edges - _REACH) - 1, xs.searchsorted(edges + _STRIP + _REACH)
    for left, first, last in zip(edges.tolist(), firsts.clip(0).tolist(), lasts.tolist(), strict=True):
        heights = ys[first : last + 1].tolist()
        top, right, bottom = int(min(heights)) - _REACH, left + _STRIP, int(max(heights)) + _REACH
        mask = fine.reduce(_FINER, (left * _FINER, top * _FINER, right * _FINER, bottom * _FINER))
        image.paste(_LINE, (left, top), mask)


def _write(pen: ImageDraw.ImageDraw, x: int, y: int, text: str, anchor: str) -> None:
    left, top, mask = _lettering(text, anchor)
    pen.bitmap((x + left, y + top), mask, _INK)


@lru_cache(maxsize=2048)
def _lettering(text: str, anchor: str) -> tuple[int, int, Image.Image]:
    """A label's offset from its anchor, and its mask, which is only ever read."""
    left, top, right, bottom = _font().getbbox(text, anchor=anchor)
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, _font(), anchor=anchor)
    return left, top, mask


def _round_step(rough: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on."""
    scale = 10.0 ** math.floor(math.log10(rough))
    return next(factor * scale for factor in (1, 2, 5, 10) if factor * scale >= rough)


@cache
def _font() -> Any:
    return ImageFont.load_default(15)  # Pillow's own, so the machine's fonts play no part.


def encode_png(image: Image.Image) -> bytes:
    """Encode an RGB image with unfiltered rows. Pillow takes longer to choose filters than the chart takes to draw."""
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
