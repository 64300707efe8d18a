"""The versions of the packages that a run's decisions rest on."""

import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata

from retail_audit.core.settings.intraday import ModelSettings
from retail_audit.models.registry import packages_of

_PACKAGES = ("retail-audit", "numpy", "pandas", "exchange_calendars", "pillow")


def package_versions(model: ModelSettings | None, more: Iterable[str] = ()) -> dict[str, str]:
    packages = {"python": platform.python_version()}
    for name in (*_PACKAGES, *(packages_of(model.name) if model else ()), *more):
        with suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    return packages
