"""Opens a log's table, finds which tool wrote it, and gives its columns their usual names."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from retail_audit.core.errors import InputError
from retail_audit.core.settings.data import LogSettings
from retail_audit.core.text import count, one_line
from retail_audit.panels.logs.exports.containers import nested_records
from retail_audit.panels.logs.exports.layouts import TOOLS, Findings, ToolLayout
from retail_audit.panels.logs.exports.money import stated
from retail_audit.panels.logs.exports.other_columns import OTHER, moved, one_agent, understood
from retail_audit.panels.logs.exports.wide import stacked
from retail_audit.panels.logs.vocabulary import COLUMNS, is_blank, with_columns
from retail_audit.tables.cells import Reading
from retail_audit.tables.column_names import TIME, Vocabulary, name_key
from retail_audit.tables.formats.typed import read_frame
from retail_audit.tables.read import find_files, from_frame, join_tables, read_tables, with_column, with_symbols
from retail_audit.tables.table import InputTable

_IN_EVERY_FILE = ("symbol", *TIME, "entry_time", "exit_time", "position", "quantity", "filled", "action")


def open_table(source: Path | pd.DataFrame, settings: LogSettings) -> tuple[InputTable, LogSettings, Findings]:
    """One agent's rows under the names of `COLUMNS`, the settings for reading them, and what else was found."""
    found = Findings()
    read = _reader(source, settings, found)
    tables = read(COLUMNS)
    taken = {name_key(name) for table in tables for name in table.written_as.values()}
    header = {name_key(name): name for table in tables for name in table.header if len(name) < 200}
    unknown = [name for key, name in header.items() if key not in taken and not re.fullmatch(r"(unnamed\d+)?", key)]
    if unknown:  # Only now are their names known, and the table reader keeps no column that it was not asked for.
        tables = read({**COLUMNS, **{f"{OTHER}{number}": (name,) for number, name in enumerate(unknown)}})
    table = _joined(tables)
    found.tool = next((tool for tool in TOOLS if set(map(name_key, tool.marks)) <= header.keys()), found.tool)
    found.doubts += filter(None, [found.tool.doubt])
    table = _laid_out(table, found.tool)
    if table.has("orders") and (several := int((table.texts("orders").str.count("ft_is_entry") > 2).sum())):
        found.doubts.append(
            f"The log has {count(several, 'trade')} built up or sold in parts, each taken as one entry and one exit. "
            "Give the backtest's JSON or zip, from which each part is read."
        )
    table, settings = stacked(table, settings)
    if not isinstance(source, pd.DataFrame):
        [table] = with_symbols([table])
    table.require(["symbol"], "A log names a symbol on each row.")
    table = understood(one_agent(table, settings.agent), found)
    found.opening_value = next(iter(pd.Series(stated(table, "opening_value")).dropna()), None)
    _note_columns(table, found.tool)
    return table, settings, found


def _reader(
    source: Path | pd.DataFrame, settings: LogSettings, found: Findings
) -> Callable[[Vocabulary], list[InputTable]]:
    if isinstance(source, pd.DataFrame):
        return lambda vocabulary: [from_frame(source, vocabulary, settings)]
    files = find_files(str(source))
    if not (nested := nested_records(files, found)):
        return partial(read_tables, files, settings=settings)
    name, placed, separator = nested
    frame = pd.DataFrame([record for _, record in placed], dtype=object)
    return lambda vocabulary: [
        replace(read_frame(name, frame, Reading(vocabulary, settings), lambda row: placed[row][0]), separator=separator)
    ]


def _joined(tables: Sequence[InputTable]) -> InputTable:
    """Several files as one table. A broker may leave a column out of a file in which no row needs it."""
    first, written_as = tables[0], {key: name for table in reversed(tables) for key, name in table.written_as.items()}
    whole = []
    for table in tables:
        if odd := [name for name in _IN_EVERY_FILE if table.has(name) != first.has(name)]:
            raise InputError(f'Only one of {first.name} and {table.name} has a "{odd[0]}" column. Make them agree.')
        padded = table
        for column in written_as.keys() - table.columns.keys():
            padded = with_column(padded, column, [""] * len(table.files))
        whole.append(replace(padded, written_as=written_as))
    return join_tables(whole)


def _laid_out(table: InputTable, tool: ToolLayout) -> InputTable:
    """The table with a tool's own columns under their usual names. The user's choices come first."""
    given, chosen = table.reading.given, table.reading.matcher.chosen
    free = {column: name for column, name in table.written_as.items() if column not in chosen and name}
    columns = {name_key(name): column for column, name in free.items()}
    unused = ("ignore",) if table.has("entry_time") else ("ignore", "entry_price", "exit_price")
    names: dict[str, str | None] = dict.fromkeys(filter(table.has, unused))
    for column, name in free.items():
        if re.fullmatch(tool.unused, name, re.IGNORECASE):
            names[column] = None
        elif re.fullmatch(tool.charges, name, re.IGNORECASE):
            names[column] = f"charge {name}"
    for wanted, listed in tool.columns.items():
        sources = [columns[key] for key in map(name_key, listed.split("|")) if key in columns]
        if sources and wanted not in chosen:
            for source in sources[1:]:
                cells = table.texts(sources[0]).mask(is_blank(table, sources[0]), table.texts(source))
                table = with_columns(table, **{sources[0]: cells})
            names |= {**dict.fromkeys(sources), sources[0]: wanted}
    if "quantity" in chosen:
        is_filled = re.search("fill|exec|cum|成交", chosen["quantity"].lower())
        names |= {"quantity": "filled"} if is_filled else dict.fromkeys(filter(table.has, ["filled"]))
    if tool.date_order and not given.date_order:
        table = replace(table, reading=replace(table.reading, settings=replace(given, date_order=tool.date_order)))
    return moved(table, names)


def _note_columns(table: InputTable, tool: ToolLayout) -> None:
    """Say which column was taken as which, in place of what the table reader said before any were moved."""
    renamed = [
        f'"{one_line(name, 30)}" as {"a fee" if column.startswith("charge ") else column}'
        for column, name in table.written_as.items()
        if name_key(name) not in ("", name_key(column)) and column not in table.reading.matcher.chosen
    ]
    table.notes[:] = [note for note in table.notes if not note.startswith('Took "')]
    if renamed:
        table.notes.insert(0, f"Took {', '.join(renamed)}.")
    if tool.name:
        table.notes.insert(0, f"Read it as {tool.name}.")
