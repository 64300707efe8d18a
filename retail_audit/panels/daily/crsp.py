"""CRSP's daily stock file, which gives returns and factors where other vendors give an adjusted close."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.core.text import count
from retail_audit.panels.bars.read import ADJUSTED
from retail_audit.panels.daily.inputs import Remarks
from retail_audit.tables.batches import Column
from retail_audit.tables.column_names import name_key
from retail_audit.tables.table import InputTable

_PRICES = ("close", "open", "high", "low")
_WORTHLESS = 1e-6  # A price must stay above zero.


def is_crsp(table: InputTable) -> bool:
    return name_key(table.written_as.get("close", "")) in ("prc", "dlyprc")


def has_delisting_returns(table: InputTable) -> bool:
    return is_crsp(table) and (table.has("dlret") or name_key(table.written_as.get("ret", "")) == "dlyret")


def crsp_bars(tables: Sequence[InputTable], remarks: Remarks) -> list[InputTable]:
    """The tables with one symbol for each security, prices above zero, and an adjusted close.

    A negative price is a quote's midpoint, on a day with no trade. Letters and numbers below -1 mark a missing return.
    """
    rows = pd.concat([_rows(table) for table in tables], ignore_index=True)
    changed = list(_PRICES)
    if "permno" in rows:
        rows["symbol"] = _symbols(rows)
        changed.append("symbol")
    if midpoints := int((rows.close < 0).sum()):
        remarks.notes.append(f"Took {count(midpoints, 'negative price')} as CRSP's midpoints of bid and ask.")
    rows[list(_PRICES)] = rows[list(_PRICES)].abs()
    if rows[["ret", "cfacpr"]].notna().any(axis=None):
        rows[ADJUSTED] = _adjusted(rows)
        changed.append(ADJUSTED)
        if rows.ret.isna().all():
            remarks.warnings.append(f"{tables[0].name} has no RET column, so its dividends are missing. Add it.")
    _charge_delistings(rows, remarks)
    edges = np.cumsum([0, *(table.size for table in tables)])
    return [
        replace(table, columns={**table.columns, **_columns(rows.iloc[first:last], changed)})
        for table, first, last in zip(tables, edges, edges[1:], strict=False)
    ]


def _rows(table: InputTable) -> pd.DataFrame:
    rows = pd.DataFrame({"date": table.timestamps().written})
    rows["symbol"] = table.texts("symbol") if table.has("symbol") else ""
    if table.has("permno"):
        rows["permno"] = table.labels("permno").str.removesuffix(".0")
    rows["security"] = rows.get("permno", rows.symbol if table.has("symbol") else _file_names(table))
    for name in (*_PRICES, "cfacpr"):
        rows[name] = table.numbers(name) if table.has(name) else np.nan
    for name in ("ret", "dlret"):
        returns = table.loose_numbers(name, sure=True) if table.has(name) else np.nan
        rows[name] = np.where(np.greater_equal(returns, -1), returns, np.nan)
    return rows


def _file_names(table: InputTable) -> pd.Series:
    return pd.Series(np.repeat([name for name, _ in table.files], [size for _, size in table.files]))


def _symbols(rows: pd.DataFrame) -> pd.Series:
    """Each security's last ticker. Tickers change and pass to other companies, so a shared one takes the PERMNO too."""
    last = rows[rows.symbol != ""].sort_values("date", kind="stable").groupby("permno").symbol.last()
    last = last.where(~last.duplicated(keep=False), last + "." + last.index)
    return rows.permno.map(last).astype("str").fillna(rows.permno)


def _adjusted(rows: pd.DataFrame) -> pd.Series:
    """Each security's first price, grown by its returns. Where one is missing, the price and its factor stand in."""
    priced = rows[rows.close > 0].sort_values("date", kind="stable")
    days = priced.drop_duplicates(["security", "date"])  # A day with two distributions has two rows.
    comparable = days.close / days.cfacpr.where(days.cfacpr > 0).groupby(days.security).ffill().fillna(1)
    moves = comparable / comparable.groupby(days.security).shift()
    growth = (1 + days.ret).clip(lower=_WORTHLESS).fillna(moves).where(moves.notna(), days.close)
    adjusted = growth.groupby(days.security).cumprod().reindex(priced.index)
    return adjusted.groupby(priced.security).ffill().reindex(rows.index)


def _charge_delistings(rows: pd.DataFrame, remarks: Remarks) -> None:
    """Move each delisted security's last close to what its holders were paid."""
    ends = rows.date.where(rows.close > 0).groupby(rows.security).transform("max")
    final = rows.dlret.fillna(rows.ret.where(rows.date > ends))  # The newer layout has it on a row with no price.
    if (paid := (1 + final.groupby(rows.security).last().dropna()).clip(lower=_WORTHLESS)).empty:
        return
    last = (rows.date == ends) & rows.security.isin(paid.index)
    for name in ("open", "high", "low"):
        rows.loc[last, name] = rows[name].fillna(rows.close) if rows[name].notna().any() else np.nan
    for name in rows.columns.intersection(["close", ADJUSTED]):
        rows.loc[last, name] *= rows.security[last].map(paid)
    rows.loc[last, "high"] = np.maximum(rows.high, rows.close)
    rows.loc[last, "low"] = np.minimum(rows.low, rows.close)
    remarks.notes.append(f"Put the delisting return of {count(len(paid), 'stock')} into the last close.")


def _columns(rows: pd.DataFrame, names: Sequence[str]) -> dict[str, Column]:
    return {name: Column.of(rows[name].reset_index(drop=True)) for name in names if rows[name].notna().any()}
