"""Writes docs/reference/commands.md from the command line's own help. `make docs` runs it."""

import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

import retail_audit as ra
from retail_audit.cli import options
from retail_audit.cli.main import main
from retail_audit.core.settings.fields import Settings
from retail_audit.policies.catalogue import descriptions

PAGE = Path(__file__).parent / "reference" / "commands.md"
# Flags that several commands take are described once, under the first of these headings that has them.
SHARED: dict[str, type[Settings]] = {
    "Table flags": ra.TableSettings,
    "Bar flags": ra.BarSettings,
    "Sample flags": ra.RunSettings,
    "Model flags": ra.ModelSettings,
    "Back-end flags": ra.BackendSettings,
}
INTRODUCTION = """\
# Commands

<!-- docs/generate_commands.py writes this page. Edit the help in the code, then run `make docs`. -->

This page holds what `retail-audit COMMAND --help` prints. Flags that several commands take are described once, under
[shared flags](#shared-flags). The [built-in policies](#built-in-policies) are at the end.

| Exit status | Meaning |
|---|---|
| 0 | The command finished. |
| 1 | It stopped early. Repeat it to [resume](../guides/resume.md). |
| 2 | The input or the usage was wrong, or `check` found a fault. |
| 3 | A check that `score --fail-on` asked for did not hold. |"""

Row = tuple[str, ...]


def page() -> str:
    commands = list(_commands(click.Context(main, info_name="retail-audit", **main.context_settings)))
    headings: dict[Row, str] = {}
    for heading, record in SHARED.items():
        holder = click.command()(options.settings(record)(lambda: None))
        for row in _flags(click.Context(holder)):
            headings.setdefault(row, heading)

    contents = [(_link(_name(one)), _escaped(one.command.get_short_help_str(200))) for one in commands]
    parts = [INTRODUCTION, _table(("Command", "What it does"), contents)]
    for context in commands:
        parts += _section(context, headings)
    parts.append("## Shared flags")
    for heading in SHARED:
        parts += [f"### {heading}", _flag_table(row for row, under in headings.items() if under == heading)]
    return "\n\n".join([*parts, "## Built-in policies", _policies()]) + "\n"


def _commands(context: click.Context) -> Iterator[click.Context]:
    """A context for each command that can be run, those of inner groups included."""
    if isinstance(context.command, click.Group):
        for name, command in context.command.commands.items():
            yield from _commands(click.Context(command, context, name))
    else:
        yield context


def _section(context: click.Context, headings: dict[Row, str]) -> list[str]:
    usage = " ".join([context.command_path, *context.command.collect_usage_pieces(context)])
    rows = _flags(context)
    shared = []
    for heading in SHARED:
        if flags := [row[0].strip("`").split()[0] for row in rows if headings.get(row) == heading]:
            shared.append(f"- {_link(heading)}: {', '.join(f'`{flag}`' for flag in flags)}")
    parts = [
        f"## {_name(context)}",
        f"```sh\n{usage}\n```",
        _escaped(inspect.cleandoc(context.command.help or "")),
        _flag_table(row for row in rows if row not in headings),
    ]
    if shared:
        parts += ["It also takes these shared flags:", "\n".join(shared)]
    return parts


def _flags(context: click.Context) -> list[Row]:
    """Each flag with its value, its default and its help."""
    rows = []
    for flag in context.command.params:
        if isinstance(flag, click.Option) and (record := flag.get_help_record(context)):
            text, _, note = record[1].partition("  [")
            default = note.removesuffix("]").removeprefix("default: ")
            rows.append((f"`{record[0]}`", _escaped(default), _escaped(text)))
    return rows


def _policies() -> str:
    takers: dict[Row, list[str]] = {}
    for command, study in (("generate", "intraday"), ("backtest", "backtest"), ("market", "market")):
        for name, text in descriptions(study).items():
            takers.setdefault((f"`{name}`", text), []).append(f"`{command}`")
    rows = [(name, ", ".join(commands), text) for (name, text), commands in takers.items()]
    return _table(("Name", "Commands", "What it does"), rows)


def _name(context: click.Context) -> str:
    return context.command_path.removeprefix("retail-audit ")


def _link(heading: str) -> str:
    return f"[{heading}](#{heading.lower().replace(' ', '-')})"


def _escaped(text: str) -> str:
    """Help text in which Markdown finds no emphasis, tag or web address."""
    return re.sub(r"[*<]|:(?=//)", r"\\\g<0>", text)


def _flag_table(rows: Iterable[Row]) -> str:
    return _table(("Flag", "Default", "Meaning"), rows)


def _table(header: Row, rows: Iterable[Row]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
