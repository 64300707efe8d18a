"""Exports whose trades lie within something else: a JSON document, or a statement in sections."""

import csv
import io
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.text import one_line
from retail_audit.panels.logs.exports.layouts import Findings
from retail_audit.tables.cells import Reading
from retail_audit.tables.formats.archives import unpack
from retail_audit.tables.formats.text import as_utf8

Record: TypeAlias = dict[str, Any]
Placed: TypeAlias = list[tuple[str, Record]]  # Each record after its place, such as "line 8".


def _lots(trade: Record) -> list[Record]:
    """A freqtrade trade that was added to or sold in parts, as a round trip for each lot, first in and first out."""
    orders = trade.pop("orders", None) or []
    if len(orders) <= 2:
        return [trade]

    def end(side: str, order: Record) -> Record:
        time = pd.Timestamp(order["order_filled_timestamp"], unit="ms", tz="UTC")
        return {f"{side}_date": str(time), f"{side}_rate": order["safe_price"]}

    held, lots = deque[Record](), list[Record]()
    for order in orders:
        if order["ft_is_entry"]:
            held.append({**trade, **end("open", order), "amount": order["amount"], "close_date": None})
            continue
        left = order["amount"]
        while held and left > 1e-9 * order["amount"]:
            sold = min(left, held[0]["amount"])
            lots.append({**held[0], **end("close", order), "amount": sold})
            left, held[0]["amount"] = left - sold, held[0]["amount"] - sold
            if held[0]["amount"] <= 1e-9 * sold:
                held.popleft()
    first, *others = *lots, *held
    return [first, *({**lot, "profit_abs": 0, "funding_fees": 0} for lot in others)]


@dataclass(frozen=True)
class _Nest:
    """Where a JSON document keeps its trades.

    Attributes:
        path: The keys down to them. "*" is any key, and names the agent.
        beside: Keys next to the trades, which each of them is given.
        split: Makes a trade into one record or more.
        complete: The tool closes every trade at the end, so none can be missing.
    """

    path: tuple[str, ...]
    beside: tuple[str, ...] = ()
    split: Callable[[Record], list[Record]] = lambda trade: [trade]
    complete: bool = False


_NESTS = (
    _Nest(("strategy", "*", "trades"), ("starting_balance",), _lots, complete=True),  # freqtrade's backtest result
    _Nest(("trades",)),  # Alpha Arena
    _Nest(("BrokerageTransactions",)),  # Schwab
    _Nest(("fills",)),
    _Nest(("orders",)),
)


@dataclass(frozen=True)
class _Section:
    """A section of an Interactive Brokers statement that moves shares or money, and its names as Trades has them."""

    action: str = ""
    names: Mapping[str, str] = field(default_factory=dict)


_SECTIONS = {
    "trades": _Section(),
    "corporate actions": _Section("Split"),
    "transfers": _Section("Transfer", {"date": "date/time", "qty": "quantity"}),
    "deposits & withdrawals": _Section(
        "Transfer", {"settle date": "date/time", "date": "date/time", "amount": "proceeds"}
    ),
}
_SHARED = ("account", "currency", "symbol", "date/time", "quantity", "proceeds")
_SECTION_HEADER = re.compile(r'(?im)^"?[A-Za-z][\w &/-]*"?([,;\t|]) ?"?Header"? ?\1')


def nested_records(files: Sequence[Path], found: Findings) -> tuple[str, Placed, str | None] | None:
    """The name of a document or statement, its trades, and any separator. None if the files are plain tables."""
    documents, lines, separator, others = list[tuple[str, Placed]](), list[tuple[str, Sequence[str]]](), None, 0
    for blob in (blob for file in files for blob in unpack(file, [])):
        start = blob.start.replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff \t\r\n")
        if start.startswith("{"):
            nests = [nest for nest in _NESTS if re.search(rf'"{nest.path[0]}"\s*:\s*[\[{{]', start)]
            if nests and (trades := _from_document(as_utf8(blob, Reading({})).whole(), nests, blob.name, found)):
                documents.append((blob.name, trades))
                continue
        if not blob.is_workbook and (header := _SECTION_HEADER.search(start)):
            separator = header[1]
            text = io.StringIO(as_utf8(blob, Reading({})).whole().decode())
            rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
            within = f"({Path(blob.name).name}) " if len(files) > 1 else ""
            try:
                lines += [(f"{within}line {rows.line_num}", [cell.strip() for cell in cells]) for cells in rows]
            except csv.Error as error:
                raise InputError(f"{blob.name} line {rows.line_num} is not valid CSV. Check its quotes.") from error
        else:
            others += 1
    if len(documents) > 1 or (documents and len(files) > 1):
        raise InputError(f"{documents[0][0]} is a whole log, and there are other files beside it. Give one file.")
    if lines and others:
        raise InputError(f"Only some of the files beside {files[0]} are statements in sections. Give one kind.")
    if lines:
        return str(files[0]), _from_statement(str(files[0]), lines, found), separator
    return (*documents[0], None) if documents else None


def _from_document(text: bytes, nests: Sequence[_Nest], name: str, found: Findings) -> Placed:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if "Extra data" in str(error):  # It is JSON Lines.
            return []
        raise InputError(f"{name} is not whole JSON. If it was cut short, export it again.") from error
    for nest in nests:
        if not (lists := list(_lists_at(document, nest.path, nest.beside, {}))):
            continue
        found.lists_open_trips = nest.complete
        try:
            placed = [
                (f"trade {number}", {**record, **shared})
                for trades, shared in lists
                for number, trade in enumerate(trades, start=1)
                for record in nest.split({**trade})
            ]
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{name} has a trade that is not whole ({one_line(str(error))}). Export it again."
            ) from error
        if not placed:
            raise InputError(f"{name} holds no trade. Give a log that has some.")
        return placed
    return []


def _lists_at(
    node: object, path: Sequence[str], beside: Sequence[str], shared: Record
) -> Iterator[tuple[list[Record], Record]]:
    if not isinstance(node, dict):
        return
    if path[0] == "*":
        for agent, child in node.items():
            yield from _lists_at(child, path[1:], beside, {**shared, "agent": agent})
    elif len(path) > 1:
        yield from _lists_at(node.get(path[0]), path[1:], beside, shared)
    elif isinstance(node.get(path[0]), list):
        yield node[path[0]], shared | {key: node[key] for key in beside if key in node}


def _from_statement(name: str, lines: Sequence[tuple[str, Sequence[str]]], found: Findings) -> Placed:
    """The rows of every section that moves shares or money, as if all were in Trades."""
    sections: dict[str, Placed] = {}
    header: Sequence[str] = ()
    for place, (title, kind, *cells) in ((place, cells) for place, cells in lines if len(cells) > 1):
        if kind.lower() == "header":
            header = [cell.lower() for cell in cells]
        elif kind.lower() == "data":
            sections.setdefault(title.lower(), []).append((place, dict(zip(header, cells, strict=False))))
    if "trades" not in sections:
        raise InputError(f'{name} is a statement with no "Trades" section. Export an activity statement in English.')

    def rows_of(*titles: str) -> list[Record]:
        return [row for title in titles for _, row in sections.get(title, ())]

    contracts = {row.get("symbol"): row.get("multiplier") for row in rows_of("financial instrument information")}
    placed = [
        (place, _as_trade(row, section) | {"multiplier": contracts.get(row.get("symbol"))})
        for title, section in _SECTIONS.items()
        for place, row in sections.get(title, ())
        if not any(row.get(column, "").lower().startswith("total") for column in ("currency", "asset category"))
    ]
    fields = {
        row.get("field name"): row.get("field value") for row in rows_of("change in nav", "account information")[::-1]
    }
    if {row.get("currency") for row in rows_of("trades")} == {fields.get("Base Currency")}:
        placed[0][1]["starting value"] = fields.get("Starting Value")
    before = {row.get("symbol"): row for row in rows_of("mark-to-market performance summary")[::-1]}
    held = [
        symbol
        for symbol, row in before.items()
        if symbol and row.get("asset category") != "Forex" and re.search("[1-9]", row.get("prior quantity", ""))
    ]
    if held:
        found.doubts.append(
            f"The account held {one_line(', '.join(sorted(held)), 60)} before the statement starts, which is left out. "
            "Give every statement since it was opened, in one folder."
        )
    return placed


def _as_trade(row: Record, section: _Section) -> Record:
    row = {section.names.get(key, key): cell for key, cell in row.items() if key}
    side = "Sell" if row.get("quantity", "").startswith("-") else "Buy"
    if not section.action:
        return row | {"action": side}
    if named := re.search(r"\(([^(),]+?)(?:\.OLD)?, .*\)$|^([\w.]+) ?\(", row.get("description", "")):
        row.setdefault("symbol", named[1] or named[2])
    is_paid = "quantity" in row and re.search("[1-9]", row.get("proceeds", ""))  # As in a takeover for cash.
    shared = {key: row[key] for key in _SHARED if key in row}
    return shared | {"action": side if is_paid else section.action, "datadiscriminator": "event"}
