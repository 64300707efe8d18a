"""Every public result works in a notebook, and every table that it exports is ready for a paper.

A new result needs a line in `SAMPLES`.
"""

import copy
import io
import pickle
import re
import shutil
from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
from latex_helpers import compile_tables, needs_tex
from matplotlib.figure import Figure

import retail_audit as ra
from retail_audit.core.estimate import Result
from retail_audit.reports import write
from retail_audit.reports.latex import as_latex
from retail_audit.reports.page import Chart
from retail_audit.reports.result import Reported
from retail_audit.reports.tables import FormattedNumber, Listing

FIXTURES = Path(__file__).parents[1] / "fixtures"
NAME = "<script>$x_1$ \\oops{ Größe 买"
SMALL = "sim:dates=4,stocks=2,minutes=60"
GRID = {"policy": ["trend", "random"], "horizon": [10, 20], "name": NAME, "repeats": 2}
BACKTESTS = {
    **{"study": "backtest", "data": "sim:stocks=2,years=5", "window": "1y", "policy": ["sma-cross"]},
    "run": [{"name": "free"}, {"name": "costly", "slippage_bps": 10}],
}
# Text that is nothing but figures, as "-30.2 (-42.3 to -18.1)", "12 of 40", "<0.001" or "50% / 25%".
FIGURES = re.compile(r"(?=.*\d)(?!\d{4}-\d\d)(?:[\d\s'+\-−<>=(),.%/$]|to|of|over|pts|bps|n/a)+")


def talks(obs):
    return ra.Decision(obs.seed % 2, memo=NAME if obs.seed % 3 else "wait \ud800", probability=obs.seed % 97 / 97)


@cache
def named_run(folder):
    return ra.generate(SMALL, folder / "named", policy=talks, name=NAME)


def scorecard(folder):
    shutil.copytree(FIXTURES / "scorecard-v1", folder / "card")
    parts = ra.ScorecardSettings(skip=("backtest", "probes", "recall", "market"))
    return ra.run_scorecard(folder / "card", policy="trend", name=NAME, data=SMALL, settings=parts)


SAMPLES = {
    "Score": lambda folder: ra.score(named_run(folder)),
    "Score of a log": lambda _: ra.score(FIXTURES / "import-v2"),
    "Score of a latent run": lambda _: ra.score(FIXTURES / "latent-v1/run"),
    "Comparison": lambda folder: ra.compare([named_run(folder), named_run(folder)]),
    "Comparison of logs": lambda _: ra.compare({NAME: FIXTURES / "import-v2", "other": FIXTURES / "import-v2"}),
    "Study": lambda folder: ra.study({"data": SMALL, **GRID}, folder / "study"),
    "Plan": lambda folder: ra.plan(FIXTURES.parents[1] / "examples/granite-run"),
    "Check": lambda _: ra.check(lambda obs: NAME, settings=ra.RunSettings(horizon=120)),
    "Check that passes": lambda _: ra.check("trend", settings=ra.RunSettings(horizon=120)),
    "Preview": lambda _: ra.dry_run(SMALL, model=lambda prompt: NAME),
    "Phrases": lambda folder: ra.phrases(named_run(folder), ["wait", NAME]),
    "BacktestScore": lambda _: ra.score(FIXTURES / "baselines-v3"),
    "BacktestComparison": lambda _: ra.compare({NAME: FIXTURES / "backtest-v2/run"}),
    "BacktestStudy": lambda folder: ra.study(BACKTESTS, folder / "backtests"),
    "MarketScore": lambda _: ra.score(FIXTURES / "market-v1"),
    "MarketScore of a record": lambda _: ra.score(FIXTURES / "market-v3"),
    "MarketComparison": lambda _: ra.compare({NAME: FIXTURES / "market-v2", "other": FIXTURES / "market-v2"}),
    "ProbeScore": lambda _: ra.score(FIXTURES / "probe-v1"),
    "RecallScore": lambda _: ra.score(FIXTURES / "recall-v1/run"),
    "Scorecard": scorecard,
}


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """Makes each sample once. No chart is rendered as a file, since that is most of a report's time."""
    folder = tmp_path_factory.mktemp("results")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(write, "render", lambda *_, **__: b"")
        yield cache(lambda name: SAMPLES[name](folder))


@pytest.fixture(params=SAMPLES)
def result(request, sample):
    found = sample(request.param)
    assert type(found).__name__ == request.param.split()[0]
    return found


def tables_of(result):
    return [part for part in result._page().parts() if not isinstance(part, Chart)]


class Display(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_every_public_result_is_here():
    classes = {name: one for name in ra.__all__ if isinstance(one := getattr(ra, name), type)}
    results = {name: one for name, one in classes.items() if issubclass(one, Result)}
    assert results.keys() == {name.split()[0] for name in SAMPLES}
    assert [name for name, one in results.items() if not issubclass(one, Reported)] == []


def test_it_has_a_short_repr_and_a_display_that_stays_in_its_box(result):
    assert re.fullmatch(rf"<{type(result).__name__} .{{10,200}}>", repr(result))
    html, page = result._repr_html_(), result._page()
    shown = Display(html)
    assert page.headline in shown.text and all(warning in shown.text for warning in page.warnings)
    assert not {"script", "html", "body"} & set(shown.tags)
    [css] = re.findall(r"(?s)<style>(?:/\*.*?\*/)?(.*?)</style>", html)
    assert all(
        part.strip().startswith("div.retail-audit") for rule in re.findall("([^}]*){", css) for part in rule.split(",")
    )


def test_its_frame_has_columns_of_plain_values(result):
    frame = result.to_frame()
    assert len(frame.columns) > 1 and frame.columns.is_unique
    assert len(frame) or result.passed
    assert not any(isinstance(cell, Result | ra.Estimate | dict) for cell in frame.to_numpy(object).ravel())
    frame.to_parquet(io.BytesIO())


def test_it_survives_a_pickle_and_a_copy(result):
    for twin in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result)):
        assert (repr(twin), str(twin), twin.to_dict()) == (repr(result), str(result), result.to_dict())
        assert twin.to_frame().equals(result.to_frame())
        assert "script" not in Display(twin._repr_html_()).tags


def test_its_csv_files_are_numeric_and_unrounded(result):
    keys = [(isinstance(part, Chart), part.key) for part in result._page().parts()]
    assert len(set(keys)) == len(keys)
    for table, frame in zip(tables_of(result), result.tables().values(), strict=True):
        assert frame.columns.is_unique, table.key
        read = pd.read_csv(io.StringIO(write.as_csv(table)), keep_default_na=False, na_values=[""])
        assert read.shape == frame.shape == (len(table.rows), len(frame.columns))
        numbers = frame.select_dtypes("number")
        pd.testing.assert_frame_equal(read[numbers.columns], numbers, check_dtype=False, rtol=1e-15, atol=0)
        if list(frame) not in (["Item", "Value"], ["Setting", "Value"]):  # These list facts of every kind.
            texts = [cell for cell in frame.to_numpy(object).ravel() if isinstance(cell, str)]
            assert [text for text in texts if FIGURES.fullmatch(text)] == [], table.key
        if isinstance(table, Listing):  # A bare float would be shown in full, and so gets rounded.
            floats = [cell for row in table.rows for cell in row if isinstance(cell, float)]
            assert all(isinstance(cell, FormattedNumber) for cell in floats), table.key


def test_its_terms_are_explained_by_the_end_of_the_section_that_first_uses_them(result):
    explanations = {
        "ex-ante": "Ex-ante timing:|ex-ante part (is|uses)|the ex-ante part, is|Ex-ante (timing )?is ",
        "Sharpe": "Sharpe ratio:",
        "Holm": "Holm's method:",
        "95% interval": "95% interval:",
        r"\bIC\b": "IC:|IC is ",
        r"\bbps\b": r"0\.01%",
        "fundamental value": "Fundamental value:",
    }
    html = re.sub("(?s)<(nav|style)>.*?</\\1>", "", write.as_html(result._page()))
    sections = [Display(part).text for part in html.split("<section id=")]
    for term, explanation in explanations.items():
        if first := next((text for text in sections if re.search(term, text)), None):
            assert re.search(explanation, "".join(sections[: sections.index(first) + 1])), term


@pytest.mark.parametrize("name", ["Score", "Study", "BacktestScore", "MarketScore", "ProbeScore", "RecallScore"])
def test_its_figures_are_new_matplotlib_figures(sample, name):
    settings, result = dict(matplotlib.rcParams), sample(name)
    figures = result.figures()
    assert list(figures) == [part.key for part in result._page().parts() if isinstance(part, Chart)] != []
    assert all(isinstance(figure, Figure) and figure.axes[0].has_data() for figure in figures.values())
    assert next(iter(figures.values()))._repr_png_().startswith(b"\x89PNG")
    assert dict(matplotlib.rcParams) == settings


def test_a_result_without_its_run_still_shows_and_never_draws_another(tmp_path):
    run = ra.generate(SMALL, tmp_path / "run", policy="momentum")
    gone, replaced = ra.score(run), ra.score(run)
    shutil.rmtree(run)
    for score in (gone, replaced, pickle.loads(pickle.dumps(gone))):
        assert "Verdict: " in score._repr_html_()
        assert score.to_frame().loc["ex_ante", "low"] == gone.ex_ante.low
        with pytest.raises(ra.InputError, match="Score the run again"):
            score.figures()
        ra.generate(SMALL, run, policy="random")


def test_another_list_of_records_can_be_the_rows(sample):
    comparison = sample("Comparison")
    assert list(comparison.to_frame("pairs")["differences.ex_ante_low"]) == [
        comparison.pairs[0].differences["ex_ante"].low
    ]
    with pytest.raises(ra.InputError, match='Did you mean "pairs"'):
        comparison.to_frame("pair")


@needs_tex
def test_every_table_compiles_and_fits_the_line(sample, tmp_path):
    tables = {f"{name}: {table.key}": as_latex(table) for name in SAMPLES for table in tables_of(sample(name))}
    assert compile_tables(tables, tmp_path) == {}
