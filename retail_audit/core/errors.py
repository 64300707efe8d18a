"""The errors a caller can catch. Each message gives the problem, the value and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches

from retail_audit.core.extras import install_command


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
