"""Says how to install an extra into the running interpreter, however retail-audit itself was installed."""

import os
import shlex
import shutil
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_PROJECT = "retail-audit"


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
