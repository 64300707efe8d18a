"""Turns one source's rows into adjusted bars. Each bar is made from its own row alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats
from retail_audit.core.daily import DailyBars
from retail_audit.panels.bars.read import ADJUSTED
from retail_audit.panels.daily.inputs import Remarks, tally

_SPLIT = 1.4  # A 3-for-2 split or more, give or take that night's move.
_NEARLY = 0.01
_COMMON_SPLITS = np.array([4 / 3, 3 / 2, 2, 5 / 2, 3])  # Above these, nearly any jump is close to some split's.
_ONE_NIGHT = 0.06  # How far a price may move by itself on the night of a split.
_NEWS_VOLUME, _USUAL_DAYS = 4, 60
_LEAST_SPLIT, _EXACTLY = 1.24, 0.001
_OLD_SHARES = (1, 2, 3, 4)  # A split gives a whole number of new shares for one of these.
_ROUNDING = 1e-4  # Prices that differ by less than this share are the same, stored at two precisions.


@dataclass(frozen=True, eq=False)
class History:
    """One symbol's adjusted bars, the `closes` that its file gives, and what that lacked."""

    bars: DailyBars
    closes: Floats
    adjusted: bool = True
    has_opens: bool = True


def with_usable_adjustments(rows: pd.DataFrame, remarks: Remarks) -> tuple[pd.DataFrame, Bools]:
    """The rows without those that lack the adjusted close which their symbol has, and whether each has one."""
    usable = rows[ADJUSTED].to_numpy() > 0
    if (unscaled := _in_symbol(rows, usable) & ~usable).any():
        remarks.warnings.append(f"Dropped {tally(rows[unscaled])} whose adjusted close is missing, zero or less.")
        rows, usable = rows[~unscaled], usable[~unscaled]
    if (useless := ~usable & rows[ADJUSTED].notna().to_numpy()).any():
        remarks.warnings.append(f"Ignored the adjusted close of {tally(rows[useless])}, which is never above zero.")
    return rows, usable


def histories(rows: pd.DataFrame, remarks: Remarks) -> dict[str, History]:
    """Each symbol's adjusted bars, from the rows that `daily_rows` gives."""
    rows, usable = with_usable_adjustments(rows, remarks)
    opens, highs, lows = _mended(rows, remarks)
    raw, volumes = rows.close.to_numpy(), rows.volume.to_numpy()
    closes = np.where(usable, rows[ADJUSTED], raw)
    factor = closes / raw
    opens, highs, lows = (np.where(prices == raw, closes, prices * factor) for prices in (opens, highs, lows))
    highs, lows = np.maximum(highs, np.maximum(opens, closes)), np.minimum(lows, np.minimum(opens, closes))
    counted = volumes >= 0
    if (unknown := ~counted & _in_symbol(rows, counted)).any():
        remarks.notes.append(f"Took the volume of {tally(rows[unknown])} as unknown, as it is no number or negative.")
    if (idle := volumes == 0).any():
        remarks.notes.append(f"Kept {tally(rows[idle])} with a volume of zero, at whose prices nobody traded.")
    dates = rows.date.to_numpy().astype("datetime64[D]")
    every = DailyBars(dates, opens, highs, lows, closes, np.where(counted, volumes, np.nan))
    has_opens = _in_symbol(rows, rows.open.to_numpy() > 0)
    starts = np.flatnonzero(np.diff(rows.symbol.cat.codes.to_numpy(), prepend=-1))
    return {
        str(rows.symbol.iloc[start]): History(
            every[start:end], raw[start:end], bool(usable[start]), bool(has_opens[start])
        )
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=True)
    }


def is_split_sized(growth: Floats) -> Bools:
    """Whether a price has moved as far as a split would move it."""
    return np.asarray(np.abs(np.log(growth)) > np.log(_SPLIT))


def is_whole_ratio(growth: Floats) -> Bools:
    """Whether a price was multiplied or divided by a whole number, all but exactly, as by a split or a new unit."""
    ratios = np.exp(np.abs(np.log(growth)))
    return np.asarray((ratios > _SPLIT) & (np.abs(ratios / ratios.round() - 1) < _NEARLY))


def jump_dates(bars: DailyBars) -> Array:
    """The dates whose open is as far from the last close as a split would put it."""
    return np.asarray(bars.dates[1:][is_split_sized(bars.opens[1:] / bars.closes[:-1])])


def missed_splits(bars: DailyBars) -> Array:
    """The dates whose open is a whole multiple or fraction of the last close."""
    return np.asarray(bars.dates[1:][is_whole_ratio(bars.opens[1:] / bars.closes[:-1])])


def real_jumps(bars: DailyBars) -> Array:
    """Those of the `jump_dates` that the bars show to be no split.

    News brings several times the usual trading, and a split does not. A reverse split may, so a rise also needs a
    size that no split has. With no volume, such a size is all that there is to go by.
    """
    real = []
    for day in np.flatnonzero(is_split_sized(bars.opens[1:] / bars.closes[:-1])) + 1:
        growth, before = bars.opens[day] / bars.closes[day - 1], bars.volumes[max(day - _USUAL_DAYS, 0) : day]
        ratio = max(growth, 1 / growth)
        is_odd = ratio < _COMMON_SPLITS[-1] and np.abs(np.log(ratio / _COMMON_SPLITS)).min() > _ONE_NIGHT
        if bars.volumes[day] > 0 and (before > 0).any():
            is_busy = bars.volumes[day] * min(growth, 1) > _NEWS_VOLUME * np.median(before[before > 0])
            is_real = is_busy and (growth < 1 or is_odd)
        else:
            is_real = is_odd
        if is_real:
            real.append(day)
    return np.asarray(bars.dates[real])


def first_split(history: History) -> np.datetime64 | None:
    """The first date on which the file's close jumps by exactly a split's ratio, while its adjusted close does not.

    That shows the closes to be as traded. A spin-off parts the two in Yahoo's prices as well, but by no round ratio.
    """
    quoted, adjusted = (closes[1:] / closes[:-1] for closes in (history.closes, history.bars.closes))
    ratios = np.maximum(quoted / adjusted, adjusted / quoted)
    days = np.flatnonzero((ratios > _LEAST_SPLIT) & (np.abs(np.log(adjusted)) < np.abs(np.log(quoted))))
    parts = np.outer(ratios[days], _OLD_SHARES)
    days = days[(np.abs(parts / parts.round() - 1) < _EXACTLY).any(axis=1)]
    return history.bars.dates[days[0] + 1] if len(days) else None


def _in_symbol(rows: pd.DataFrame, marked: Bools) -> Bools:
    """Whether any row of each row's symbol is marked."""
    codes = rows.symbol.cat.codes.to_numpy()
    return np.asarray((np.bincount(codes, marked) > 0)[codes])


def _mended(rows: pd.DataFrame, remarks: Remarks) -> list[Floats]:
    """Opens, highs and lows, with the close wherever one is missing."""
    closes, mended = rows.close.to_numpy(), []
    for name in ("open", "high", "low"):
        given = rows[name].to_numpy() > 0
        mended.append(np.where(given, rows[name], closes))
        if not given.all() and (gaps := ~given & _in_symbol(rows, given)).any():
            said = remarks.warnings if name == "open" else remarks.notes
            said.append(f"The close stands in for the {name} of {tally(rows[gaps])}, which is missing, zero or less.")
    highs, lows = (rows[name].where(rows[name] > 0).to_numpy() for name in ("high", "low"))
    over = np.maximum(mended[0], closes) > highs * (1 + _ROUNDING)
    under = np.minimum(mended[0], closes) < lows * (1 - _ROUNDING)
    if (outside := over | under).any():
        remarks.warnings.append(f"Widened the range of {tally(rows[outside])} whose open or close lay outside it.")
    return mended
