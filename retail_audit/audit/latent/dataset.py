"""The stock-days that the encoder and the channel may learn from."""

import logging
from datetime import date
from typing import Any

import numpy as np

from retail_audit.core.arrays import Floats, Ints
from retail_audit.core.errors import InputError
from retail_audit.panels.intraday.panel import Panel, minute_prices, panel_hash, take

log = logging.getLogger(__name__)

_SCALE_FROM = 512


def up_to(panel: Panel, until: str | date | None) -> Panel:
    log.info("%s", panel)
    kept = np.ones(len(panel), dtype=bool) if until is None else panel.dates <= np.datetime64(until)
    if not kept.any():
        raise InputError(f"--until is {until}, and the data starts on {panel.dates[0]}. Give a later date.")
    return take(panel, kept)


def provenance(history: Panel) -> dict[str, Any]:
    """What a checkpoint's header says of the data that it learnt from."""
    first, last = str(history.dates[0]), str(history.dates[-1])
    log.info("Drawing on %s stock-days, %s to %s.", f"{len(history):,}", first, last)
    return {"first_date": first, "last_date": last, "stock_days": len(history), "data_hash": panel_hash(history)}


def some_paths(history: Panel, random: np.random.Generator, rows: Ints | None = None) -> list[Floats]:
    """Stock-days, each up to a random minute. Without `rows`, a sample that is enough to set a scale."""
    rows = random.integers(len(history), size=_SCALE_FROM) if rows is None else rows
    days = minute_prices(history, rows)
    return [day[:end] for day, end in zip(days, random.integers(2, days.shape[1] + 1, len(days)), strict=True)]
