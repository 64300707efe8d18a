"""The columns that have no usual name. Each is understood by its cells, doubted, or known not to matter."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Floats
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.text import count, one_line
from retail_audit.panels.logs import vocabulary as words
from retail_audit.panels.logs.exports.layouts import Findings
from retail_audit.panels.logs.exports.money import stated
from retail_audit.panels.logs.vocabulary import is_blank, looked_up, with_columns, with_rows
from retail_audit.tables.table import InputTable

OTHER = "other "  # The start of such a column's name in a table.
_GLANCE = 2000  # A column of words that we know has no more distinct cells than this.
_DIRECTIONS = {"long": 0, "short": 1}

# Patterns for a column's name, as lower-case words with spaces between.
_AGENT = (
    r"(client |sub ?)?(agent|model|strategy|bot|account|portfolio|trader|algo|algorithm|llm|signature)"
    r"( ?(id|name|number|no))?"
)
_SIDE = r"(.* )?(type|side|action|direction|dir|operation|kind|position|trade|order)"
_HOLDING = (
    r"((target|portfolio|position) )?(weights?|allocation|exposure)( pct| percent)?|(market|position) (value|size|pct)"
)
_COSTLY = (
    r"\b(fees?|commissions?|comm|tax(es)?|funding|borrow|swap|rebate|leverage|multiplier|lots?|contracts|strike)\b"
    r"|费|税"
)
_STATE = r"((order|trade|fill|execution) )?(state|status)|(is )?(cancell?ed|rejected|failed|filled|executed)( at)?"
_SIZE = r"\b(size|sz|weight|allocation|stake|notional|qty|quantity|shares|amount|volume traded)\b"


def moved(table: InputTable, names: Mapping[str, str | None]) -> InputTable:
    """The table with columns under other names, in place of any that had those. None drops a column."""
    kept = {old: old for old in table.columns if old not in names and old not in names.values()}
    kept |= {old: new for old, new in names.items() if new}
    return replace(
        table,
        columns={new: table.columns[old] for old, new in kept.items()},
        written_as={new: table.written_as[old] for old, new in kept.items() if old in table.written_as},
        doubled=frozenset(kept[old] for old in table.doubled if old in kept),
    )


def others(table: InputTable) -> list[str]:
    return [column for column in table.columns if column.startswith(OTHER)]


def one_agent(table: InputTable, agent: str | None) -> InputTable:
    """The rows of one agent, strategy or account. Those of several are never netted."""
    named = [one for one in others(table) if re.fullmatch(_AGENT, _spaced(table, one)) and _holds_names(table, one)]
    columns = ["agent"] if "agent" in table.reading.matcher.chosen else [*filter(table.has, ["agent"]), *named]
    filled = {one: table.texts(one).mask(is_blank(table, one)) for one in columns}
    varied = [one for one in columns if filled[one].nunique() > 1]
    if not varied:
        known = [name for cells in filled.values() for name in cells.dropna().unique()]
        if agent is not None and not known:
            raise InputError(
                f"{table.name} has no column of agents. Name it with --log-columns agent=NAME, or leave out --agent."
            )
        if agent is not None and agent not in known:
            raise unknown_name("agent", agent, known)
        return moved(table, dict.fromkeys(columns))
    labels = filled[varied[0]]
    for other in varied[1:]:
        if (both := labels + "/" + filled[other].fillna("")).nunique() > labels.nunique():
            labels = both
    known, heading = sorted(labels.dropna().unique()), one_line(table.written_as[varied[0]])
    if agent is None:
        raise InputError(
            f'"{heading}" in {table.name} names {len(known):,} agents or accounts: {one_line(", ".join(known), 200)}. '
            f"Choose one with --agent NAME. If they all trade one account, pass --log-columns ignore={heading}."
        )
    if agent not in known:
        raise unknown_name("agent", agent, known)
    rows = np.flatnonzero(labels == agent)
    table.notes.append(f"Took the {count(len(rows), 'row')} of {one_line(agent)}, out of {table.size:,}.")
    return with_rows(moved(table, dict.fromkeys(columns)), rows)


def _holds_names(table: InputTable, column: str) -> bool:
    """Whether a column such as "portfolio" holds names or serial numbers, and not what the portfolio is worth."""
    cells = table.texts(column)[:_GLANCE]
    if re.search("id$|name|number|no$", _spaced(table, column)):
        return True
    is_sum = cells.str.fullmatch(r"[-$€£]*[\d,]*(\.\d+|,\d+|\d{3})").mean() > 0.5 and cells.nunique() > len(cells) / 4
    return not is_sum and not cells.str.contains(r"^[\[{]").any()


def understood(table: InputTable, found: Findings) -> InputTable:
    """The table with the other columns that give a side, a state or a size, and without the rest."""
    for column in others(table):
        if column not in table.doubled and not is_blank(table, column).all():
            table = _taken(table, column)
    if table.has("fill_price") and "price" not in table.reading.matcher.chosen:
        table = moved(table, {"fill_price": "price"})
    if table.has("is_buy") and not table.has("action"):
        sides = pd.Series(flags(table, "is_buy")).map({1: "buy", 0: "sell"})
        table = with_columns(moved(table, {"is_buy": "action"}), action=sides)
    for column in [*others(table), *filter(table.has, ["amount"])]:
        if column not in table.doubled and (advice := _doubt(table, column)):
            name = one_line(table.written_as[column], 40)
            found.doubts.append(f'The column "{name}" was not used, and could change what the log means. {advice}')
    return moved(table, dict.fromkeys(others(table)))


def flags(table: InputTable, column: str) -> Floats:
    """A column of true and false as 1 and 0, with NaN for a blank. Anything else is refused."""
    values = _as_flags(table, column)
    table.refuse(np.isnan(values) & ~is_blank(table, column), column, ". Write true or false.")
    return values


def _as_flags(table: InputTable, column: str) -> Floats:
    numbers = table.texts(column).map({"1": 1, "1.0": 1, "0": 0, "0.0": 0}).to_numpy(dtype=float)
    return np.where(np.isnan(numbers), looked_up(table, column, words.FLAGS | _DIRECTIONS)[0], numbers)


def _spaced(table: InputTable, column: str) -> str:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", table.written_as[column][:100]).replace("%", " pct")
    return " ".join(re.findall(r"[^\W_]+", name.lower()))


def _taken(table: InputTable, column: str) -> InputTable:
    """The table with this column under the name that its own name and its cells show, if they show one."""
    name, cells = _spaced(table, column), table.texts(column)[~is_blank(table, column)]
    few = cells.nunique() <= _GLANCE

    def share(meanings: Mapping[str, float]) -> float:
        return np.sum(~np.isnan(looked_up(table, column, meanings)[0])) / len(cells) if few else 0

    is_flag = few and np.sum(~np.isnan(_as_flags(table, column))) == len(cells)
    is_number = not cells.str.contains(r"^\D*$|\d[-/:]\d").any()
    has_size = table.has("quantity") or table.has("filled")
    wanted = None
    if share(words.ORDER_STATES) > 0 and share(words.FILLED) > 0.5:
        wanted = "status"
    elif is_flag and has_size and (state := re.fullmatch(r"(?:is )?(?:(filled|executed)|cancell?ed|rejected)", name)):
        if not table.has("status"):
            states = np.where(_as_flags(table, column) == (0 if state[1] else 1), "cancelled", "filled")
            return with_columns(moved(table, {column: "status"}), status=states)
    elif is_number and name in ("filled", "executed"):
        wanted = "filled"
    elif (is_flag and name == "short") or (share(_DIRECTIONS) == 1 and re.fullmatch(_SIDE, name)):
        wanted = "is_short"
    elif is_flag and name in ("buy", "buyer", "bought") and has_size and not _is_signed(table):
        wanted = "is_buy"
    elif re.fullmatch(_SIDE, name) and share(words.SIDES) > 0.3 and not (table.has("position") or _is_signed(table)):
        wanted = "action"
    elif (
        is_number and re.fullmatch(_HOLDING, name) and not (has_size or table.has("action") or table.has("entry_time"))
    ):
        wanted = "position"
    return moved(table, {column: wanted}) if wanted and not table.has(wanted) else table


def _is_signed(table: InputTable) -> bool:
    return bool((stated(table, "quantity") < 0).any())


def _doubt(table: InputTable, column: str) -> str | None:
    """What the user can do about a column that was not understood, if it could matter."""
    name, cells = _spaced(table, column), table.texts(column)[~is_blank(table, column)]
    if not len(cells) or cells.str.fullmatch(r"(?i)[-$€£0.,%]+|false|no").all():
        return None
    has_size = any(map(table.has, ("quantity", "filled", "position")))
    varies = cells.nunique() > 1 or len(cells) < table.size
    if not has_size and (column == "amount" or re.search(_SIZE, name)):
        return "If it holds the size of each trade, pass --log-columns quantity=NAME, and --log-units value for money."
    if column == "amount":
        return None
    if re.search(_COSTLY, name) and cells.str.contains(r"\d").any() and not re.search(r"\b(id|cum\w*)\b", name):
        is_part = table.has("total_fee") and re.search("fee|comm", name)
        if not is_part and not (re.search("leverage|multiplier", name) and cells.isin(("1", "1.0")).all()):
            return 'Add any cost to a "fee" column and any multiple to the quantities, and then remove it.'
    if varies and not table.has("filled") and cells.nunique() <= _GLANCE:
        ended = (looked_up(table, column, words.ORDER_STATES)[0] == 0).any()
        if ended or (re.fullmatch(_STATE, name) and not table.has("status") and not table.has("position")):
            return "Remove any rows that were never filled, and then the column."
    unsided = not any(map(table.has, ("action", "is_short", "is_buy", "position"))) and not _is_signed(table)
    if unsided and (re.search(r"\b(side|direction|short)$", name) or cells.str.lower().isin(["short"]).any()):
        return "If it gives each trade's side, write long or short in it and pass --log-columns action=NAME."
    return None
