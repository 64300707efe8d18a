"""The chart that a model sees. It is drawn from the observation alone, and its file has no metadata."""

import io
import math
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from retail_audit.core.arrays import Floats

SIZE = 512, 384
_LEFT, _TOP, _RIGHT, _BOTTOM = 70, 34, 490, 332
_FINER = 2  # The line is drawn larger and scaled down, which smooths it.
_SMALLEST_SPAN = 0.05  # In percent, so that a flat price still has an axis.
_INK, _GRID, _LINE = "#222222", "#e2e2e2", "#1f5fa8"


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
        pen.text((_LEFT - 7, y), f"{index * step:+.{decimals}f}%" if index else "0%", _INK, _font(), anchor="rm")
    for ago in range(0, span + 1, max(1, round(_round_step(span / 6)))):
        x = round(x_of(ago))
        pen.line([(x, _TOP), (x, _BOTTOM)], _GRID)
        pen.text((x, _BOTTOM + 18), str(ago or "now"), _INK, _font(), anchor="ms")
    pen.line([(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], _INK)
    pen.text((_LEFT, 10), "Change from the day's first price", _INK, _font())
    pen.text(((_LEFT + _RIGHT) // 2, _BOTTOM + 28), "Trading minutes ago", _INK, _font(), anchor="mt")

    mask = Image.new("L", (SIZE[0] * _FINER, SIZE[1] * _FINER))
    points = (np.column_stack([x_of(np.arange(len(change))[::-1]), y_of(change)]) * _FINER).round().astype(int)
    line = ImageDraw.Draw(mask)
    line.line(points.ravel().tolist(), 255, 2 * _FINER)
    line.circle(points[-1].tolist(), 4 * _FINER, 255)
    image.paste(_LINE, mask=mask.reduce(_FINER))
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=3)
    return file.getvalue()


def _round_step(rough: float) -> float:
    """The next of 1, 2, 5, 10, 20 and so on."""
    scale = 10.0 ** math.floor(math.log10(rough))
    return next(factor * scale for factor in (1, 2, 5, 10) if factor * scale >= rough)


@cache
def _font() -> Any:
    return ImageFont.load_default(15)  # Pillow's own, so the machine's fonts play no part.
