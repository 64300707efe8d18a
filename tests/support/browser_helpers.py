"""Starts the Chromium that is on PATH, for the viewer's tests and its benchmark."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = "gpu quic background-networking component-update sync"


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, _NAMES)), None)
    if path is None:
        raise RuntimeError(
            f"The viewer is tested in a browser, and none is on PATH. Install one of: {', '.join(_NAMES)}."
        )
    with sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in _QUIET.split())]
        browser = driver.chromium.launch(executable_path=path, args=flags)
        try:
            yield browser
        finally:
            browser.close()
