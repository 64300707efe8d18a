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
_ROUNDING = 1e-4  # Prices that differ by less than this share are the same, stored at two precisions.


@dataclass(frozen=True, eq=False)
class History:
    """One symbol's bars, and what its file lacked."""

    bars: DailyBars
    adjusted: bool = True
    has_opens: bool = True


def histories(rows: pd.DataFrame, remarks: Remarks) -> dict[str, History]:
    """Each symbol's adjusted bars, from the rows that `daily_rows` gives."""
    usable = rows[ADJUSTED].to_numpy() > 0
    if (unscaled := _in_symbol(rows, usable) & ~usable).any():
        remarks.warnings.append(f"Dropped {tally(rows[unscaled])} whose adjusted close is missing, zero or less.")
        rows, usable = rows[~unscaled], usable[~unscaled]
    if (useless := ~usable & rows[ADJUSTED].notna().to_numpy()).any():
        remarks.warnings.append(f"Ignored the adjusted close of {tally(rows[useless])}, which is never above zero.")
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
        str(rows.symbol.iloc[start]): History(every[start:end], bool(usable[start]), bool(has_opens[start]))
        for start, end in zip(starts, [*starts[1:], len(rows)], strict=True)
    }


def jump_dates(bars: DailyBars) -> Array:
    """The dates whose open is as far from the last close as a split would put it."""
    return np.asarray(bars.dates[1:][np.abs(np.log(bars.opens[1:] / bars.closes[:-1])) > np.log(_SPLIT)])


def missed_splits(bars: DailyBars) -> Array:
    """The dates whose open is the last close multiplied or divided by a whole number, all but exactly."""
    ratios = np.exp(np.abs(np.log(bars.opens[1:] / bars.closes[:-1])))
    return np.asarray(bars.dates[1:][(ratios > _SPLIT) & (np.abs(ratios / ratios.round() - 1) < _NEARLY)])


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
