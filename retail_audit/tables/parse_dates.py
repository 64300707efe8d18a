"""Reads dates and times as people and programs write them. Whatever is not one becomes NaT."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from retail_audit.core.arrays import Array, Bools, Floats
from retail_audit.tables.parse_numbers import bare_numbers, normalized

_CLOCK = (
    r"(?P<before>[AP]M)? ?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))? ?(?P<after>[AP]M|[ap]m)?"
)
_ZONE = r" ?(?P<zone>(?:UTC|GMT)? ?[+-]\d\d?(?::?\d\d)?|Z|UTC|GMT|E[SD]?T|[A-Za-z]+/[A-Za-z_/]+)?"
_DATE = r"(?P<a>\d{1,4}|[A-Za-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>\d\d?|[A-Za-z]{3,9})[-/., ]+(?P<c>\d{4}|\d\d?)"
_MOMENT = rf"^(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?{_DATE}(?:[T,;_ -]+{_CLOCK}{_ZONE})?$"
_COMPACT_DATE = r"((?:19|20)\d\d)(\d\d)(\d\d)"
_REWRITES = (
    (r"^(\d+) ?年 ?(\d+) ?月 ?(\d+) ?日 ?", r"\1-\2-\3 "),
    ("上午", "AM"),
    ("下午", "PM"),
    (rf"^{_COMPACT_DATE}[T; ]*(\d\d)(\d\d)(\d\d)(?:\d{{3}})?(Z?)$", r"\1-\2-\3 \4:\5:\6\7"),
    (rf"^{_COMPACT_DATE}[T ]*(\d\d)(\d\d)$", r"\1-\2-\3 \4:\5"),
    (rf"^{_COMPACT_DATE}(?:\.0+$|$|([T -]))", r"\1-\2-\3\4"),
)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: month for month, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_EPOCHS = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_FIRST_YEAR, _LAST_YEAR = 1800, 2199
_DAY = 86_400
_SERIAL_1970 = 25_569


@dataclass(frozen=True, eq=False)
class Timestamps:
    """Times as `written`, and as `utc` wherever they carry a zone. Unix times are written in UTC."""

    written: Array
    utc: Array
    epoch: bool = False

    @property
    def zoned(self) -> Bools:
        return ~np.isnat(self.utc)

    def take(self, rows: Array) -> "Timestamps":
        return Timestamps(self.written[rows], self.utc[rows], self.epoch)

    @classmethod
    def of(cls, times: pd.DatetimeIndex) -> "Timestamps":
        years = times.to_numpy(f"datetime64[{times.unit}]").astype("datetime64[Y]").astype(np.int64) + 1970
        times = times.where((years >= _FIRST_YEAR) & (years <= _LAST_YEAR))
        written = times.tz_localize(None).to_numpy().astype("datetime64[us]")
        utc = times.tz_convert(None).to_numpy() if times.tz else np.full(len(times), "NaT", written.dtype)
        return cls(written, utc.astype(written.dtype))


def numeric_timestamps(texts: pd.Series) -> tuple[Timestamps, str] | None:
    """Read Unix times or spreadsheet day numbers, and say which. None unless most texts are. Size gives the unit."""
    numbers = bare_numbers(texts)
    if np.isfinite(numbers).mean() <= 0.5:
        return None
    in_units = {unit: _plausible(numbers / scale) for unit, scale in _EPOCHS.items()}
    units = [unit for unit, seconds in in_units.items() if np.isfinite(seconds).any()]
    seconds = np.fmax.reduce(list(in_units.values()))  # No number is plausible in two units, so they may be mixed.
    if np.isfinite(seconds).mean() > 0.5:
        times = _from_seconds(seconds)
        return Timestamps(times, times, epoch=True), f"{' and '.join(units)} since 1970, in UTC"
    seconds = _plausible(np.round((numbers.clip(0, 1e6) - _SERIAL_1970) * _DAY))
    if np.isfinite(seconds).mean() > 0.5:
        times = _from_seconds(seconds)
        return Timestamps(times, np.full_like(times, "NaT")), "spreadsheet day numbers"
    return None


def _plausible(seconds: Floats) -> Floats:
    """Seconds since 1970 that fall from 1980 to 2099, which keeps 20240304 and its kin out. The rest are NaN."""
    return np.where((seconds > 3.2e8) & (seconds < 4.1e9), seconds, np.nan)


class Dates:
    """Texts that each hold a date, perhaps with a time of day and a zone."""

    def __init__(self, texts: pd.Series) -> None:
        texts = normalized(texts)
        for pattern, replacement in _REWRITES:
            texts = texts.str.replace(pattern, replacement, regex=True)
        self._parts = parts = _extract(texts.str.strip(), _MOMENT)
        self._fields = {name: bare_numbers(parts[name]) for name in "abc"}
        self._named = {name: parts[name].str.isalpha().to_numpy() for name in "ab"}
        for name, named in self._named.items():
            if named.any():
                months = parts[name].str.lower().map(_MONTHS).to_numpy(dtype=float)
                self._fields[name] = np.where(named, months, self._fields[name])
        self.year_first: Bools = (parts.a.str.len() == 4).to_numpy() & ~self._named["a"]
        self.needs_order: Bools = (parts.a != "").to_numpy() & ~(self.year_first | self._named["a"] | self._named["b"])

    def orders(self) -> list[str]:
        """The orders of day, month and year that the dates allow. Two or more give different dates."""
        days = {order: self._days(order)[self.needs_order] for order in ("dmy", "mdy", "ymd")}
        valid = {order: np.sum(~np.isnat(one)) for order, one in days.items()}
        orders = [order for order in days if valid[order] == max(valid.values())]
        if "ymd" in orders and len(orders) > 1:  # 14/03/24 and 15/03/24 are a day apart, not a year.
            spans = {order: np.ptp(days[order][~np.isnat(days[order])]) if valid[order] else 0 for order in orders}
            if spans["ymd"] > min(spans.values()) or not valid["ymd"]:
                orders.remove("ymd")
        if orders == ["dmy", "mdy"]:
            dotted = (self._parts.mark[self.needs_order] == ".").all()  # Nobody who writes dots puts the month first.
            if dotted or np.array_equal(days["dmy"], days["mdy"], equal_nan=True):
                return ["dmy"]
        return orders

    def timestamps(self, order: str) -> Timestamps:
        parts = self._parts
        seconds = np.where(parts.hour == "", 0, _clock_seconds(parts))
        written = self._days(order) + (_from_seconds(seconds) - np.datetime64(0, "us"))
        utc = np.full_like(written, "NaT")
        for zone, rows in parts.groupby("zone").indices.items():
            if zone:
                utc[rows] = _to_utc(written[rows], zone)
                written[rows[np.isnat(utc[rows])]] = "NaT"
        return Timestamps(written, utc)

    def _days(self, order: str) -> Array:
        a, b, c = self._fields.values()
        year_first = self.year_first | (self.needs_order & (order == "ymd"))
        month_first = self._named["a"] | (self.needs_order & (order == "mdy"))
        year, month = np.where(year_first, a, c), np.where(month_first, a, b)
        day = np.where(year_first, c, np.where(month_first, b, a))
        digits = np.where(year_first, self._parts.a.str.len(), self._parts.c.str.len())
        year = np.where(digits == 2, year + np.where(year < 70, 2000, 1900), year)
        valid = (year >= _FIRST_YEAR) & (year <= _LAST_YEAR) & (month >= 1) & (month <= 12) & (day >= 1)
        months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + np.where(valid, day - 1, 0).astype(np.int64).astype("timedelta64[D]")
        return np.where(valid & (days.astype(months.dtype) == months), days, np.datetime64("NaT", "D"))


def times_of_day(texts: pd.Series) -> pd.Series | None:
    """Times of day, in a form that can follow a date. None unless most texts are a time of day alone.

    Bare numbers are a fraction of a day, HHMM, HHMMSS, or milliseconds since midnight, by their size.
    """
    texts = normalized(texts).str.replace("上午", "AM").str.replace("下午", "PM")
    if (_extract(texts, f"^{_CLOCK}{_ZONE}$").hour != "").mean() >= 0.5:
        return texts
    numbers = bare_numbers(texts)
    numbers = np.where((numbers >= 0) & (numbers <= _DAY * 1000), numbers, np.nan)
    if np.isfinite(numbers).mean() < 0.5:
        return None
    top = np.nanmax(numbers)
    if top <= 1:
        seconds = np.round(numbers * _DAY)
    elif top > 240_000:
        if np.mean(numbers % 1000 == 0) < 0.5:
            return None
        seconds = numbers / 1000
    else:
        digits = numbers * (100 if top <= 2400 else 1)
        hour, minute, second = digits // 10_000, digits // 100 % 100, digits % 100
        seconds = np.where(
            (minute < 60) & (second < 60) & (numbers % 1 == 0), hour * 3600 + minute * 60 + second, np.nan
        )
    if np.isfinite(seconds).mean() < 0.5:
        return None
    clocks = [f"{s // 3600:02.0f}:{s // 60 % 60:02.0f}:{s % 60:06.3f}" if s >= 0 else "" for s in seconds.tolist()]
    return pd.Series(clocks, dtype="str")


def _extract(texts: pd.Series, pattern: str) -> pd.DataFrame:
    found = pc.extract_regex(pa.array(texts, pa.large_string()), pattern)
    return pd.DataFrame({field.name: pc.struct_field(found, field.name).to_pandas() for field in found.type}).fillna("")


def _clock_seconds(parts: pd.DataFrame) -> Floats:
    hour, minute, second = (bare_numbers(parts[name]) for name in ("hour", "minute", "second"))
    half, second = (parts.before + parts.after).str.upper(), np.nan_to_num(second)
    hour = np.where(half == "", hour, np.where(hour <= 12, hour % 12 + 12 * (half == "PM"), np.nan))
    seconds = hour * 3600 + minute * 60 + second
    return np.where((minute < 60) & (second < 60) & (seconds <= _DAY), seconds, np.nan)


def _from_seconds(seconds: Floats) -> Array:
    known = np.isfinite(seconds)
    times = np.round(np.where(known, seconds, 0) * 1e6).astype(np.int64).astype("datetime64[us]")
    return np.where(known, times, np.datetime64("NaT", "us"))


def _to_utc(written: Array, zone: str) -> Array:
    offset = zone.removeprefix("UTC").removeprefix("GMT").strip().replace(":", "")
    if offset in ("", "Z"):
        return written
    if offset[0] in "+-":
        hours, minutes = divmod(int(offset[1:]), 100) if len(offset) > 3 else (int(offset[1:]), 0)
        ahead = np.timedelta64((hours * 60 + minutes) * int(offset[0] + "1"), "m")
        return written - ahead if hours <= 14 and minutes < 60 else np.full_like(written, "NaT")
    try:  # People write EST all year round.
        named = ZoneInfo(zone if "/" in zone else "America/New_York")
    except (KeyError, ValueError, OSError):
        return np.full_like(written, "NaT")
    return Timestamps.of(pd.DatetimeIndex(written).tz_localize(named, ambiguous="NaT", nonexistent="NaT")).utc
