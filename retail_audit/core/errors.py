"""The errors a caller can catch. Each message gives the problem, the value and the fix."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_PROJECT = "retail-audit"


class AuditError(Exception):
    """The root of every error that retail-audit raises on purpose."""


class InputError(AuditError):
    """Bad input or usage. The command exits with status 2."""


class RunStopped(AuditError):
    """A run ended early and the same call resumes it. The command exits with status 1."""


def unknown_name(kind: str, name: str, known: Iterable[str], advice: str = "") -> InputError:
    """An error for a mistyped name, with the nearest match and the choices."""
    names = list(known)
    near = get_close_matches(name, names, n=1)
    guess = f' Did you mean "{near[0]}"?' if near else ""
    listed = ", ".join(names[:15]) + (", ..." if len(names) > 15 else "")
    choices = f" Choose from: {listed}." if names else ""
    return InputError(f'Unknown {kind} "{name}".{guess}{choices} {advice}'.rstrip())


def missing_extra(feature: str, extra: str) -> InputError:
    """An error for a feature whose optional packages are absent."""
    return InputError(f'{feature} needs the "{extra}" extra. Install it with: {install_command(extra)}')


def require_extra(feature: str, extra: str, *packages: str) -> None:
    """Refuse a feature unless all these packages, which the extra installs, are present."""
    if not all(map(find_spec, packages)):
        raise missing_extra(feature, extra)


def require_format(path: Path, kind: str, version: int, latest: int) -> None:
    """Refuse something that a later release stored."""
    if version > latest:
        raise InputError(
            f"{path} has {kind} format {version}, and this release reads up to {latest}. Upgrade retail-audit."
        )


def install_command(extra: str) -> str:
    """A shell command that installs an extra's packages, from any folder.

    It names those packages, and never "retail-audit[extra]". The project is not on PyPI, and pip would look there for
    that name whenever the installed copy did not satisfy it.
    """
    python = _quoted(sys.executable)
    if find_spec("pip"):
        install = f"{python} -m pip install"
    elif shutil.which("uv"):
        install = f"uv pip install --python {python}"
    else:
        install = f"pip --python {python} install"
    # With no record of an install, this is running straight from a clone.
    wanted = _requirements(extra) or ["--editable", f"{Path(__file__).parents[2]}[{extra}]"]
    return " ".join([install, *map(_quoted, wanted)])


def _requirements(extra: str) -> list[str]:
    """What the installed distribution lists for an extra on this platform."""
    from packaging.requirements import Requirement

    try:
        listed = metadata.requires(_PROJECT) or []
    except metadata.PackageNotFoundError:
        return []
    found = []
    for one in map(Requirement, listed):
        if one.marker and one.marker.evaluate({"extra": extra}) and not one.marker.evaluate({"extra": ""}):
            one.marker = None
            if one.name == _PROJECT:
                found += [text for inner in sorted(one.extras) for text in _requirements(inner)]
            else:
                found.append(str(one))
    return list(dict.fromkeys(found))


def _quoted(word: str) -> str:
    if os.name == "nt":
        return f'"{word}"' if set(word) & set(" <>[") else word
    return shlex.quote(word)
