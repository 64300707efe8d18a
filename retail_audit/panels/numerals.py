"""Reads numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5, with a currency, a percent sign or brackets."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from retail_audit.core.arrays import Bools, Floats

BLANKS = ("", "nan", "na", "null")
_PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_THOUSANDS_OR_DECIMALS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"


def _pattern(decimal: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # Or as in India.
    return rf"[+-]?(?:(?:\d+|{grouped})(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][+-]?\d+)?"


_PATTERNS = {"point": _pattern(r"\.", ","), "comma": _pattern(",", r"\.")}


def normalized(texts: pd.Series) -> pd.Series:
    """Text with full-width characters and no-break spaces made plain."""
    return texts if texts.str.isascii().all() else texts.str.normalize("NFKC").str.strip()


def plain_numbers(texts: pd.Series) -> Floats | None:
    """The quick way, for a column in which every cell is empty or plain, and the point is clearly decimal."""
    try:
        values = _cast(texts.where(texts != ""))
    except pa.ArrowInvalid:
        return None
    pointed = texts[texts.str.contains(".", regex=False)]
    doubtful = len(pointed) and all(part.str.fullmatch(_THOUSANDS_OR_DECIMALS).all() for part in (pointed[:9], pointed))
    return None if doubtful else values


class Numerals:
    """A column of trimmed text that may hold numbers."""

    def __init__(self, texts: pd.Series) -> None:
        texts = normalized(texts).str.replace("\u2212", "-").str.replace("\u2019", "'")
        texts = texts.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
        self._percent = texts.str.endswith("%").to_numpy()
        self._texts = texts.str.replace(r"^([+-]?)[$€£¥] ?|\s?[$€£¥%元]$", r"\1", regex=True)
        self._valid = {mark: self._texts.str.fullmatch(pattern).to_numpy() for mark, pattern in _PATTERNS.items()}

    def shown_mark(self) -> str | None:
        """The decimal mark, by the cells that can be read only one way."""
        point, comma = self._valid["point"], self._valid["comma"]
        points, commas = np.sum(point & ~comma), np.sum(comma & ~point)
        return None if not points and not commas else "point" if points >= commas else "comma"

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


def bare_numbers(texts: pd.Series) -> Floats:
    """Numbers with either decimal mark and no thousands marks; NaN for whatever else."""
    texts = texts.str.replace(",", ".")
    return _cast(texts.where(texts.str.fullmatch(_PLAIN)))


def _cast(texts: pd.Series) -> Floats:
    return pc.cast(pa.array(texts, pa.large_string()), pa.float64()).to_numpy(zero_copy_only=False)
