"""Fits episodes into a page's size, compressed so that the browser unpacks only what is opened.

Each episode has up to three layers. Its `body` is the chart and the decisions. Its memos and replies go into one stream
for the whole page, which the search reads. Its prompts take the most room, and get what is left.
"""

import base64
import json
import math
import tempfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError
from retail_audit.core.redaction import Secrets
from retail_audit.core.text import printable
from retail_audit.viewer.content import Episodes, Moment, Plot, Story
from retail_audit.viewer.sampling import Pick, essential, in_order
from retail_audit.viewer.transcript import parts_of

# What a browser lists and searches at once, for each MB that the page may take.
_EPISODES_PER_MB, _DECISIONS_PER_MB, _CHARACTERS_PER_MB = 400, 20_000, 3_000_000
_WITHOUT_PROMPTS = 0.85  # The share of the page that the first two layers may take, if there are prompts.
_ROW_BYTES = 80  # An episode's row in the list, and the markup around its layers.
_HEIGHTS = 1000  # A line is kept to this many steps of its range, which is finer than it is drawn.
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def packed(value: Any) -> str:
    """JSON, deflated, in base 64. No character of that means anything in HTML."""
    return _text(zlib.compress(_encode(value).encode()))


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


@dataclass
class Kept:
    """An episode that is on the page."""

    pick: Pick
    story: Story
    body: str
    prompts: str = ""


@dataclass
class Words:
    """The stream of memos and replies: a line for each episode, with a list of texts for each decision.

    A text that came before is given by its number.
    """

    numbers: dict[str, int] = field(default_factory=dict)
    characters: int = 0
    data: bytearray = field(default_factory=bytearray)
    _secrets: Secrets = field(default_factory=Secrets)  # Nothing has struck the keys out of a log or a table yet.
    _stream: Any = field(default_factory=zlib.compressobj)

    def add(self, story: Story, room: float) -> int | None:
        """Add an episode and return the bytes that it takes in the page, or None if those would be over `room`."""
        new: dict[str, int] = {}

        def entry(text: str) -> str | int:
            if (number := self.numbers.get(text, new.get(text))) is not None:
                return number
            new[text] = len(self.numbers) + len(new)
            return _readable(self._secrets.scrub(text))

        line = _encode([[entry(one.text) for one in moment.said] for moment in story.moments]) + "\n"
        stream = self._stream.copy()
        data = stream.compress(line.encode()) + stream.flush(zlib.Z_SYNC_FLUSH)
        if (size := math.ceil(len(data) * 4 / 3)) > room:
            return None
        self._stream, self.characters = stream, self.characters + sum(map(len, new))
        self.numbers |= new
        self.data += data
        return size

    def text(self) -> str:
        return _text(bytes(self.data) + self._stream.copy().flush())


def pack(groups: Sequence[Episodes], room: float, megabytes: float) -> tuple[list[Kept], str]:
    """The episodes that fit in `room` bytes, and their stream of words. `megabytes` is the page's whole size."""
    needed, kept, words, used = len(essential(groups)), list[Kept](), Words(), 0
    picks = _candidates(groups, needed, megabytes)
    stories = [group.stories([row for at, row in picks if at == number]) for number, group in enumerate(groups)]
    share = 1.0
    for number, row in picks:
        story, is_needed = stories[number](row), len(kept) < max(needed, 1)
        share = _WITHOUT_PROMPTS if story.explain else share
        body = packed(_body(story))
        size = words.add(story, room * (1 if is_needed else share) - used - len(body) - _ROW_BYTES)
        if size is None and is_needed:
            raise InputError(
                f"--max-mb is {megabytes:g}, which cannot hold even the best and worst episodes. Raise it."
            )
        if size is None:
            break
        used += size + len(body) + _ROW_BYTES
        kept.append(Kept((number, row), story, body))
        if words.characters > _CHARACTERS_PER_MB * megabytes and len(kept) >= needed:
            break
    _add_prompts(kept, room - used)
    return kept, words.text()


def _candidates(groups: Sequence[Episodes], needed: int, megabytes: float) -> list[Pick]:
    picks: list[Pick] = []
    decisions = 0
    for number, row in in_order(groups):
        is_full = len(picks) >= _EPISODES_PER_MB * megabytes or decisions >= _DECISIONS_PER_MB * megabytes
        if is_full and len(picks) >= needed:
            break
        picks.append((number, row))
        decisions += int(groups[number].sizes[row])
    return picks


def _add_prompts(kept: Iterable[Kept], room: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for one in kept:
            if not one.story.explain:
                continue
            try:
                lines = zip(one.story.explain(Path(folder)), one.story.moments, strict=True)
                prompts = packed([parts_of(own, moment.said, Path(folder)) for own, moment in lines])
            except InputError as error:
                prompts = packed([[(f"The prompts cannot be rebuilt. {error}", "")]] * len(one.story.moments))
            if (room := room - len(prompts)) < 0:
                return
            one.prompts = prompts


def _readable(text: str) -> str:
    return printable(text.replace("\r\n", "\n"))


def _body(story: Story) -> dict[str, Any]:
    return {
        "title": printable(story.title),
        "notes": [_readable(note) for note in story.notes],
        "sideBySide": story.side_by_side,
        "asked": story.explain is not None,
        "plot": story.plot and _plot(story.plot),
        "moments": _by_field(story.moments),
    }


def _by_field(moments: Sequence[Moment]) -> dict[str, Any]:
    """A list for each field, which compresses better than an object for each decision."""
    names = dict.fromkeys(name for one in moments for name in one.facts)
    return {
        **{name: [getattr(one, name) for one in moments] for name in ("title", "action", "x", "side", "outcome")},
        "level": [number(one.level, 4) for one in moments],
        "probability": [number(one.probability, 3) for one in moments],
        "facts": {name: [one.facts.get(name) for one in moments] for name in names},
        "grid": [one.grid and one.grid._asdict() for one in moments],
        "labels": [[printable(said.label) for said in one.said] for one in moments],
    }


def _plot(plot: Plot) -> dict[str, Any]:
    trades = [(x, float(f"{price:.6g}"), sign) for x, price, sign in plot.trades]
    return {**vars(plot), "lines": [_line(name, values) for name, values in plot.lines.items()], "trades": trades}


def _line(name: str, values: Floats) -> dict[str, Any]:
    """A line as whole steps up or down from its lowest value."""
    low = float(values.min())
    step = (float(values.max()) - low) / _HEIGHTS or 1.0
    moves = np.diff(np.round((values - low) / step).astype(int), prepend=0)
    return {"name": name, "low": low, "step": step, "moves": moves.tolist()}


def number(value: Any, decimals: int) -> float | None:
    """A rounded number for JSON, which has no NaN."""
    return None if value is None or not math.isfinite(value) else round(float(value), decimals) + 0.0
