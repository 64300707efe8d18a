"""Prints results to standard output and all else to standard error, and sets the exit status."""

import json
import logging
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from retail_audit.core.errors import AuditError, InputError
from retail_audit.core.estimate import Result
from retail_audit.core.text import printable


def say(text: str) -> None:
    """Print a result, in whatever the terminal's encoding can show of it."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding))
    except BrokenPipeError:
        raise  # click ends quietly on this one.
    except OSError as error:
        raise InputError(f"Cannot write the result: {error.strerror}. Send it somewhere else.") from error


def note(text: str) -> None:
    """Print a message on standard error."""
    with suppress(OSError):
        click.echo(printable(text), file=sys.stderr)


def say_json(data: Any) -> None:
    say(json.dumps(data, indent=2, allow_nan=False))


def say_result(result: Result, as_json: bool) -> None:
    """Print a result, and then any warnings."""
    if as_json:
        say_json(result.to_dict())
    else:
        say(str(result))
    for warning in getattr(result, "warnings", ()):
        note(f"Warning: {warning}")


def suggest_next(command: str, path: Path) -> None:
    """Say that the work is done, and what to run next. The path goes in place of {} in `command`."""
    note(f"Done. Next: retail-audit {command.format(shlex.quote(str(path)))}")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


class Commands(click.Group):
    """Lists the commands, shows the library's log, and turns its errors into one message and an exit status."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands in the order that they were given, each with its whole first line."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, one.get_short_help_str(200)) for name, one in self.commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        logger, handler = logging.getLogger("retail_audit"), _Notes()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            return super().invoke(ctx)
        except InputError as error:
            _leave(f"Error: {error}", error, 2)
        except AuditError as error:
            _leave(f"Stopped: {error}", error, 1)
        except KeyboardInterrupt as error:
            _leave("Interrupted.", error, 1)
        finally:
            logger.removeHandler(handler)


def _leave(message: str, error: BaseException, status: int) -> NoReturn:
    note("\n".join([message, *getattr(error, "__notes__", ())]))
    sys.exit(status)
