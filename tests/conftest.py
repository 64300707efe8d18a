import gc
import os
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import SMALL
from hypothesis import settings
from mock_service import Service

import retail_audit as ra
from retail_audit.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# A script's background job ignores Ctrl-C, and so would the processes that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

REAL_BARS = Path(__file__).parents[2] / "shared" / "data" / "minute"
# These take longest, so they start first, and the quick ones fill in at the end until all workers finish together.
LONGEST = ("latent", "cluster", "back_ends", "hf", "cluster_models", "real_server", "learned", "blindness")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of objects that live to the end, and Python would search them for garbage many times."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(autouse=True)
def no_real_service(monkeypatch):
    """A developer's own keys and addresses must never be used."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", ",".join(filter(None, [os.environ.get("no_proxy"), "127.0.0.1"])))


@pytest.fixture
def short_waits(monkeypatch):
    """A failed call is tried again almost at once."""
    monkeypatch.setattr("retail_audit.models.retry.FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture
def no_figure_files(monkeypatch):
    """A study draws each chart for its page, and twice more as files. Tests of something else can skip the files."""
    from retail_audit.reports import write

    render = write.render
    monkeypatch.setattr(
        write,
        "render",
        lambda chart, kind, *more, **named: render(chart, kind, *more, **named) if kind == "svg" else b"",
    )


@pytest.fixture(scope="session")
def real_bars():
    if not REAL_BARS.is_dir():
        pytest.skip("real bars are not distributed with the project, and ../shared/data/minute is absent")
    return lambda name: REAL_BARS / f"{name}.parquet"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command in an empty folder. An exception that would print a traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def service():
    mock = Service()
    yield mock
    mock.close()


@pytest.fixture
def hosted(service, tmp_path):
    """Generates a run against the mock service. Each group of settings is a dict."""

    def generate(back_end, out="run", *, data=SMALL, model=(), settings=(), backend=()):
        return ra.generate(
            data,
            tmp_path / out,
            model=ra.ModelSettings(name=f"{back_end}:mock", **dict(model)),
            settings=ra.RunSettings(**dict(settings)),
            backend=ra.BackendSettings(base_url=service.url, **dict(backend)),
        )

    return generate
