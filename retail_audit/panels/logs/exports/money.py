"""The money in a table of fills: quantities, prices and fees, in whatever unit or currency they are written."""

import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array, Bools, Floats
from retail_audit.core.errors import InputError
from retail_audit.core.text import count, one_line
from retail_audit.panels.logs.exports.layouts import Findings
from retail_audit.panels.logs.vocabulary import is_blank, mentioning, with_columns
from retail_audit.tables.table import InputTable

_DOLLARS = ("USDT", "USDC", "FDUSD", "BUSD", "TUSD", "DAI", "USD")
CURRENCIES = (*_DOLLARS, "EUR", "GBP", "JPY", "CNY", "HKD", "CAD", "AUD", "CHF", "INR", "KRW", "TRY", "BRL")
_PAIR = re.compile(rf"(\w{{2,}}?|\w(?=\W))[/_-]?({'|'.join(CURRENCIES)}|BTC|ETH|BNB)(?:[:_-].*)?")
_UNIT = r"\s*[A-Za-z股手张][A-Za-z0-9]*$"
_SHARES = ("", "SHARE", "SHARES", "SH", "SHS", "UNIT", "UNITS", "股")
_ROUNDING, _DEAREST = 0.005, 0.1  # How far below and above price times quantity a trade's cost can be.


@dataclass(frozen=True, eq=False)
class Money:
    """Each fill's signed quantity after any fee paid in kind, its price, and its fee."""

    amount: Floats
    price: Floats
    fee: Floats


def stated(table: InputTable, column: str) -> Floats:
    """A column's numbers without their units. NaN where a cell is blank, or there is no such column."""
    return with_units(table, column)[0]


def with_units(table: InputTable, column: str) -> tuple[Floats, pd.Series | None]:
    """A column's numbers, and the unit after each in capitals if any has one, as 0.5BTC does."""
    if not table.has(column):
        return np.full(table.size, np.nan), None
    with suppress(InputError):  # Most columns hold plain numbers, and searching them for units is slow.
        return table.numbers(column), None
    texts = table.texts(column).mask(is_blank(table, column), "")
    if texts.str.match("[A-Z]{3}").any():
        texts = texts.str.replace(r"^([A-Z]{3}) ?(-?[\d.,]+)$", r"\2\1", regex=True)
    has_unit = texts.str.fullmatch(rf"[-+(]?[\d.,' ]*\d\)?{_UNIT}") & ~texts.str.contains(r"\d[eE]\d+$")
    if not has_unit.any():
        return with_columns(table, **{column: texts}).numbers(column), None
    units = texts.str.replace(r"^[-+(\d.,' )]+", "", regex=True).str.upper().where(has_unit, "")
    texts = texts.mask(has_unit, texts.str.replace(_UNIT, "", regex=True))
    symbols = table.texts("symbol").str.upper()
    for digits, letters in {found.groups() for one in symbols.unique() if (found := re.match(r"(\d+)([A-Z]+)", one))}:
        own = symbols.str.startswith(digits + letters) & texts.str.endswith(digits)  # 51INCH is five of 1INCH.
        own &= units.isin([letters[:size] for size in range(1, len(letters) + 1)])
        texts, units = texts.mask(own, texts.str[: -len(digits)]), units.mask(own, digits + units)
    return with_columns(table, **{column: texts}).numbers(column), units


def quantities(table: InputTable, column: str) -> Floats:
    """A column of quantities. One may be followed by "shares" or by its own coin, and by no other unit."""
    numbers, units = with_units(table, column)
    if units is not None:
        other = ~units.isin(_SHARES).to_numpy() & ~_is_own_coin(table, units)
        table.refuse(other, column, ", whose unit is not the symbol's own. Write the number of shares or coins.")
    return numbers


def is_money(table: InputTable, column: str) -> bool:
    """Whether a column's name or cells show that it holds sums of money, where a quantity might have been."""
    named = re.search(r"value|notional|usd|eur\b|gbp|cny|dollar|[$€£¥元]", table.written_as.get(column, "").lower())
    return bool(named) or bool(table.column(column).rows(0, 1000).astype("str").str.contains("[$€£¥]").any())


def money_of(table: InputTable, change: Floats, free: Bools, found: Findings) -> Money:
    """Price the fills. `change` is each one's signed quantity, and `free` marks shares that were not paid for."""
    traded = (np.abs(change) > 0) & ~free
    multiplier = np.nan_to_num(stated(table, "multiplier"), nan=1)
    table.refuse(traded & (multiplier <= 0), "multiplier", ". Write the units in one contract, or nothing.")
    change = change * np.where(traded, multiplier, 1)
    price = stated(table, "price")
    price = np.where(traded & (price > 0), price, np.nan)
    currency = _currencies(table, traded, found)
    rate = np.nan_to_num(stated(table, "exchange_rate"), nan=1)
    fee, in_kind = _fees(table, np.abs(change), price, currency, rate, found)
    if table.has("amount"):
        paid = np.where(traded, np.abs(stated(table, "amount")) * rate, np.nan)
        price, fee = _reconciled(table, Money(change, price, fee), paid, found)
    if table.has("asset_class"):
        contracts = mentioning(table, "asset_class", r"option|future|^(?:opt|fut|fop)$") & is_blank(table, "multiplier")
        if (contracts := contracts & traded).any():
            found.doubts.append(
                f"Options or futures are in {count(int(contracts.sum()), 'fill')}, and each contract was taken as one "
                'unit. Add a "multiplier" column with the units in each.'
            )
    return Money(change - in_kind, np.where(free, 0, price), fee)


def _currencies(table: InputTable, traded: Bools, found: Findings) -> Array:
    """The currency of each row's price, or "" if it is not known. Coins that stand for a dollar are USD."""
    codes, names = pd.factorize(table.texts("currency" if table.has("currency") else "symbol").str.upper())
    if not table.has("currency"):
        names = pd.Index([pair[2] if (pair := _PAIR.fullmatch(name[:100])) else "" for name in names])
    named = np.array(["USD" if name in _DOLLARS else name for name in names], dtype=object)
    if len(used := sorted(set(named[np.unique(codes[traded])]) - {""})) > 1:
        found.doubts.append(
            f"The fills are priced in several currencies ({one_line(', '.join(used), 60)}), which were added up as if "
            "they were one. Import each currency's fills alone."
        )
    return np.asarray(named[codes])


def _is_own_coin(table: InputTable, units: pd.Series) -> Bools:
    codes, pairs = pd.factorize(table.texts("symbol").str.upper() + "\n" + units)
    own = []
    for symbol, _, unit in (pair.rpartition("\n") for pair in pairs):
        pair = _PAIR.fullmatch(symbol[:100])
        own.append(unit == (pair[1] if pair else re.split(r"\W", symbol)[0]) or symbol.removeprefix(unit) in CURRENCIES)
    return np.array(own, dtype=bool)[codes] & (units != "").to_numpy()


def fee_columns(table: InputTable) -> list[str]:
    """The columns of fees that add up to a row's cost. A total stands for all its parts."""
    if table.has("total_fee"):
        return ["total_fee"]
    return [name for name in table.columns if name in ("fee", "commission", "tax") or name.startswith("charge ")]


def _fees(
    table: InputTable, size: Floats, price: Floats, currency: Array, rate: Floats, found: Findings
) -> tuple[Floats, Floats]:
    """Each row's fees in money, and the part of them that was taken in the coin itself, as a quantity."""
    total, in_kind, columns = np.zeros(table.size), np.zeros(table.size), fee_columns(table)
    for column in columns or filter(table.has, ["fee_rate"]):
        fee, units = with_units(table, column)
        fee, name = np.nan_to_num(fee), one_line(table.written_as.get(column, column))
        if not found.tool.fee_sign and fee.sum() < 0:
            table.notes.append(f'Took the negative numbers in "{name}" as costs.')
        fee = fee * (found.tool.fee_sign or (-1 if fee.sum() < 0 else 1))
        if units is None and table.has("fee_currency"):
            units = table.texts("fee_currency").str.upper()
        if (percent := mentioning(table, column, "%$")).any() or column == "fee_rate":
            scale = 1e4 if "bps" in name.lower() else 100 if re.search("%|pct", name.lower()) else 1
            fee = fee * np.where(percent, size * price, size * price / scale if column == "fee_rate" else 1)
        elif units is not None:
            coin = _is_own_coin(table, units)
            units = units.mask(units.isin(_DOLLARS), "USD")
            local = (units == "") | (units == currency) | (units.isin(CURRENCIES) & (currency == ""))
            in_kind += np.where(coin, fee, 0)
            fee = fee * np.select([coin, local.to_numpy(), (rate != 1) | (fee == 0)], [price, 1, rate], np.nan)
        else:
            if len(paid := np.unique(fee[size > 0])) == 1 and 0 < paid[0] < 0.01 and np.sum(size > 0) > 1:
                found.doubts.append(
                    f'"{name}" is {paid[0]:g} for every fill, and was taken as a sum of money. If it is a share of '
                    "the fill's value, pass --log-columns fee_rate=NAME."
                )
            fee = fee * rate
        if (lost := np.isnan(fee) & (size > 0)).any():
            where = "" if units is None else f" in {one_line(', '.join(units[lost].unique()), 40)}"
            found.doubts.append(
                f'Left out {count(int(lost.sum()), "fee")}{where} from "{name}", since the log has no price by which '
                "to value them. Write them in the currency of the prices."
            )
        total += np.nan_to_num(fee)
    return total, in_kind


def _reconciled(table: InputTable, money: Money, paid: Floats, found: Findings) -> tuple[Floats, Floats]:
    """The prices and fees, with what the sum paid for each fill adds to them. Doubts a sum that does not fit."""
    size, name = np.abs(money.amount), one_line(table.written_as["amount"])
    worth = size * money.price
    extra = np.sign(money.amount) * (paid - worth)
    slack = _ROUNDING * worth + 0.01
    odd = (paid > 0) & ((extra < -slack) | (extra > np.maximum(_DEAREST * worth, np.abs(money.fee) + slack)))
    if odd.any():
        row = int(odd.argmax())
        found.doubts.append(
            f'In {count(int(odd.sum()), "fill")}, "{name}" is not the price times the quantity: {table.place(row)} has '
            f"{paid[row]:,.2f} for {worth[row]:,.2f}. They may be contracts, lots or another currency. Give a "
            '"multiplier" column, or quantities and prices that multiply to the sum paid.'
        )
        return money.price, money.fee
    price, fee, extra = money.price, money.fee, np.where(paid > 0, np.nan_to_num(extra), 0)
    if (unpriced := np.isnan(price) & (paid > 0)).any():
        price = np.divide(paid, size, out=price.copy(), where=unpriced)
        table.notes.append(f'Where a fill has no price, took it as "{name}" over the quantity.')
    if not (fee_columns(table) or table.has("fee_rate")) and np.abs(extra).max() > 0.005:
        fee = extra
        table.notes.append(f'Took each fee as the gap between "{name}" and the price times the quantity.')
    return price, fee
