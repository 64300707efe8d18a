"""Prompt templates: the built-in ones, and a user's own. A released template never changes its wording."""

import hashlib
from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import FilePath, read_text, user_path
from retail_audit.core.text import one_line

ENVIRONMENT = ImmutableSandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
del ENVIRONMENT.filters["random"], ENVIRONMENT.globals["lipsum"]  # A prompt must come out the same when rebuilt.


@cache
def built_in_template(name: str, version: int) -> Template:
    template = files(__package__).joinpath("templates", f"{name}-{version}.jinja")
    if not template.is_file():
        raise InputError(f"The run uses prompt version {version}, which this release lacks. Upgrade retail-audit.")
    return ENVIRONMENT.from_string(template.read_text(encoding="utf-8"))


def read_template(path: FilePath) -> tuple[str, str]:
    """A user's template, and the hash that stands for it in a run's settings."""
    text = read_text(user_path(path))
    return text, "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def variables_in(text: str, name: str, known: Collection[str]) -> set[str]:
    """The variables that a user's template uses. One that cannot be compiled, or has an unknown one, is refused."""
    try:
        used = meta.find_undeclared_variables(ENVIRONMENT.parse(text))
        _compiled(text)  # This finds unknown filters.
    except TemplateSyntaxError as error:
        raise InputError(f"{name} line {error.lineno}: {error.message}. Fix the template.") from error
    if unknown := used - set(known) - ENVIRONMENT.globals.keys():
        raise unknown_name(f"variable in {name}:", min(unknown), known)
    return used


def render(own: str | None, built_in: tuple[str, int], variables: Mapping[str, Any], when: str) -> str:
    """Fill in the user's `own` template, or else the `built_in` one of this name and version."""
    if own is None:
        return built_in_template(*built_in).render(variables)
    try:
        return _compiled(own).render(variables)
    except Exception as error:  # A template's expressions can raise anything.
        raise InputError(f"The template failed {when}: {one_line(str(error), 200)}. Fix it.") from error


@lru_cache(maxsize=16)
def _compiled(text: str) -> Template:
    return ENVIRONMENT.from_string(text)
