"""Reads numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5, with a currency, a percent sign or brackets."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from retail_audit.core.arrays import Bools, Floats

BLANKS = ("", "nan", "na", "null")
_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_THOUSANDS_OR_DECIMALS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_MOST_VOTES = 100_000


def _pattern(decimal: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # Or as in India.
    return rf"[+-]?(?:(?:\d+|{grouped})(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][+-]?\d+)?"


_PATTERNS = {"point": _pattern(r"\.", ","), "comma": _pattern(",", r"\.")}


def normalized(texts: pd.Series) -> pd.Series:
    """Text with full-width characters and no-break spaces made plain."""
    return texts if texts.str.isascii().all() else texts.str.normalize("NFKC").str.strip()


def plain_numbers(texts: pd.Series) -> Floats:
    """Convert a column that `are_plain` accepts, with no search for its decimal mark."""
    return _cast(texts.where(texts != ""))


def are_plain(batches: Iterable[pd.Series]) -> bool:
    """Whether every cell is empty or plain, and the point is clearly decimal."""
    doubtful = clear = False
    for texts in batches:
        try:
            plain_numbers(texts)
        except pa.ArrowInvalid:
            return False
        if not clear and len(pointed := texts[texts.str.contains(".", regex=False)]):
            doubtful = all(part.str.fullmatch(_THOUSANDS_OR_DECIMALS).all() for part in (pointed[:9], pointed))
            clear = not doubtful
    return not doubtful


class Numerals:
    """A column of trimmed text that may hold numbers."""

    def __init__(self, texts: pd.Series) -> None:
        self._written = texts
        texts = normalized(texts).str.replace("\u2212", "-").str.replace("\u2019", "'")
        texts = texts.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
        self._percent = texts.str.endswith("%").to_numpy()
        self._texts = texts.str.replace(r"^([+-]?)[$€£¥] ?|\s?[$€£¥%元]$", r"\1", regex=True)
        self._valid = {mark: self._texts.str.fullmatch(pattern).to_numpy() for mark, pattern in _PATTERNS.items()}

    def one_way(self, mark: str) -> pd.Series:
        """The cells that can be read only with this decimal mark."""
        return self._written[self._valid[mark] & (self._valid["point"] != self._valid["comma"])]

    def two_ways(self) -> Bools:
        """The cells, such as 1,234, whose value depends on the mark."""
        return self._valid["point"] & self._valid["comma"] & self._texts.str.contains("[.,]").to_numpy()

    def all_pointed(self) -> bool:
        """Whether every number has a point. Were it a thousands mark, every number would be whole and over 999."""
        return bool(self._texts[self._valid["point"]].str.contains(".", regex=False).all())

    def has_commas(self) -> bool:
        return bool(self._texts[self.two_ways()].str.contains(",", regex=False).any())

    def values(self, mark: str) -> Floats:
        """The numbers, with NaN for whatever is not one."""
        group = "," if mark == "point" else "."
        texts = self._texts.where(self._valid[mark]).str.replace(f"[{group} ']", "", regex=True)
        values = _cast(texts.str.replace(",", "."))
        return np.where(self._percent, values / 100, values)


class DecimalMarks:
    """What all the batches of a column show about its decimal mark.

    Attributes:
        shown: The mark, by a vote of the distinct cells that can be read only one way.
        two_ways, all_pointed, has_commas: As in `Numerals`, for a column that shows no mark.
    """

    def __init__(self, batches: Iterable[Numerals]) -> None:
        votes: dict[str, set[str]] = {mark: set() for mark in _PATTERNS}
        self.two_ways, self.all_pointed, self.has_commas = False, True, False
        for numerals in batches:
            for mark, voters in votes.items():
                if len(voters) < _MOST_VOTES:
                    voters.update(numerals.one_way(mark).tolist())
            if not any(votes.values()):
                self.two_ways |= bool(numerals.two_ways().any())
                self.all_pointed &= numerals.all_pointed()
                self.has_commas |= numerals.has_commas()
        points, commas = (min(len(voters), _MOST_VOTES) for voters in votes.values())
        self.shown = None if not points and not commas else "point" if points >= commas else "comma"


def bare_numbers(texts: pd.Series) -> Floats:
    """Numbers with either decimal mark and no thousands marks; NaN for whatever else."""
    texts = texts.str.replace(",", ".")
    return _cast(texts.where(texts.str.fullmatch(_PLAIN)))


def _cast(texts: pd.Series) -> Floats:
    return pc.cast(pa.array(texts, pa.large_string()), pa.float64()).to_numpy(zero_copy_only=False)
