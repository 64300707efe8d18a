"""A missing extra names a command that installs it here, and that never asks an index for retail-audit."""

import shlex
import sys
from importlib import metadata
from pathlib import Path

import pytest

from retail_audit.core import errors

LISTED = [
    "numpy>=2",
    'colorama; python_version > "3"',
    'torch>=2; extra == "local"',
    'pypdf[crypto]>=6; extra == "agents"',
    'elsewhere; sys_platform == "none" and extra == "agents"',
    'retail-audit[agents,local]; extra == "dev"',
]


def command(extra):
    return shlex.split(str(errors.missing_extra("This", extra)).partition("Install it with: ")[2])


@pytest.mark.parametrize(
    ("extra", "packages"),
    [("local", ["torch>=2"]), ("agents", ["pypdf[crypto]>=6"]), ("dev", ["pypdf[crypto]>=6", "torch>=2"])],
)
def test_the_command_names_the_extras_packages(monkeypatch, extra, packages):
    monkeypatch.setattr(metadata, "requires", lambda name: LISTED)
    monkeypatch.setattr(errors, "find_spec", lambda name: True)
    monkeypatch.setattr(sys, "executable", "/my env/python")
    assert command(extra) == ["/my env/python", "-m", "pip", "install", *packages]


@pytest.mark.parametrize(("uv", "start"), [("uv", "uv pip install --python {}"), (None, "pip --python {} install")])
def test_an_environment_without_pip_is_served_from_outside(monkeypatch, uv, start):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    monkeypatch.setattr(errors.shutil, "which", lambda name: uv)
    assert " ".join(command("cluster")).startswith(f"{start.format(sys.executable)} distributed>=")


def test_a_clone_that_is_not_installed_is_named_by_its_path(monkeypatch):
    monkeypatch.setattr(errors, "_PROJECT", "no-such-distribution")
    assert command("yahoo")[-2:] == ["--editable", f"{Path(__file__).parents[2]}[yahoo]"]
