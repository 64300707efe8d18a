"""Every section or its reason, and text that stays text."""

import csv
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import SMALL, ScriptedModel, bars, ragged_table, rule_table
from matplotlib.text import Text

import retail_audit as ra
from retail_audit.core.errors import install_command

FULL = ra.ScoreSettings(full=True)
HOSTILE = ["<script>alert(1)</script>", "=cmd()", "$x_1$ $\\oops{$", "[red]", "\x1b[31mred\x1b]0;title\x07"]
SECTIONS = 11


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "srcset", "href")]

    def handle_data(self, data):
        self.text += data


def estimates(value, path=()):
    if isinstance(value, dict) and "estimate" in value:
        yield ".".join(path), value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from estimates(item, (*path, key))


def run_of(data, policy):
    return lambda folder: ra.generate(data, folder / "run", policy=policy)


FLAT_PRICES = bars("AB", ["2024-03-04", "2024-03-05", "2024-03-06"]).assign(close=5.0)
TABLE = "sim:dates=6,stocks=3,minutes=80"


@pytest.mark.parametrize(
    ("source", "present", "absent"),
    [
        (
            run_of("sim:dates=1,stocks=6,minutes=80", "momentum"),
            "timing_alpha overlap.reversal.timing",
            "ex_ante overlap.gbdt.timing",
        ),
        (
            run_of("sim:dates=6,stocks=1,minutes=80", "momentum"),
            "ex_ante overlap.gru.timing",
            "controls.shuffle_same_date cross_section.ic",
        ),
        (run_of("sim:dates=1,stocks=1,minutes=80", "momentum"), "timing_alpha", "controls.shuffle_global"),
        (run_of("sim:dates=2,stocks=2,minutes=30", "random"), "ex_ante", "counterparty.prices.earnings"),
        (run_of(SMALL, "always-long"), "returns.net", "timing_alpha controls.complement counterparty.prices.accuracy"),
        (run_of(SMALL, lambda obs: None), "", "timing_alpha returns.net fingerprint.long_steps"),
        (run_of(FLAT_PRICES, "random"), "ex_ante", "fingerprint.last_return overlap.reversal.forecast_correlation"),
        (
            lambda _: ragged_table(0),
            "ex_ante controls.shuffle_same_date counterparty.prices.accuracy",
            "overlap.gru.timing",
        ),
        (
            lambda _: rule_table(TABLE, "momentum"),
            "overlap.reversal.timing fingerprint.disposition",
            "controls.delayed_ex_ante",
        ),
        (lambda _: rule_table(TABLE, "momentum").query("step == 1"), "cross_section.ic", "timing_alpha"),
    ],
    ids=[
        "one date",
        "one stock",
        "one stock-day",
        "two steps",
        "no switching",
        "all failures",
        "flat prices",
        "ragged",
        "no prices",
        "one step",
    ],
)
def test_thin_data_give_each_figure_or_its_reason(tmp_path, source, present, absent):
    found = ra.score(source(tmp_path), FULL, report=tmp_path / "report.html")
    figures = dict(estimates(json.loads(json.dumps(found.to_dict(), allow_nan=False))))
    assert len(figures) > 80
    assert all(bool(figure["reason"]) == (figure["low"] is None) for figure in figures.values())
    assert all(figures[name]["estimate"] is not None for name in present.split())
    assert all(figures[name]["estimate"] is None for name in absent.split())
    page = Page(tmp_path / "report.html")
    assert page.tags.count("section") == 1 + SECTIONS
    assert not re.search(r"\b(nan|None|inf)\b(?! of the)", page.text + str(found))


def test_without_torch_the_gru_says_why(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("retail_audit.audit.score.trained_sections.find_spec", lambda name: None)
    overlap = ra.score(ra.generate(TABLE, tmp_path, policy="momentum"), FULL).overlap
    assert overlap["gru"]["timing"].reason == 'needs torch, from the "local" extra'
    assert install_command("local") in caplog.text
    assert overlap["all"]["timing"].estimate is not None


def test_the_page_and_its_exports(cli):
    cli("generate", "--data", "sim:dates=12,stocks=3,minutes=120", "--policy", "trend", "--out", "run")
    found = json.loads(cli("score", "run", "--json", "--report", "out/report.html", "--export-to", "out").stdout)
    assert (found["overlap"], found["reasons"]["overlap"]) == (None, "needs --full")
    page = Page("out/report.html")
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert (
        page.text.index(found["summary"][0])
        < page.text.index("Estimate and controls")
        < page.text.index("nobody could trade at exactly those prices")
    )
    figures = [path.stem for path in Path("out").glob("*.png")]
    assert len(figures) == page.tags.count("img") == 12
    assert all(Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF") for name in figures)
    with Path("out/table-timing.csv").open(newline="") as file:
        assert float(next(csv.DictReader(file))["low"]) == found["timing_alpha"]["low"]
    assert (
        f"{found['timing_alpha']['estimate']:+.1f} & ".replace("-", "$-$") in Path("out/table-timing.tex").read_text()
    )


def test_failed_replies_are_shown(tmp_path, monkeypatch):
    ScriptedModel(lambda request: "<b>No.</b>" if request.seed % 3 else "ACTION: 1").install(monkeypatch)
    ra.score(ra.generate(SMALL, tmp_path / "run", model="hf:scripted"), report=tmp_path / "report.html")
    assert re.search(r"no ACTION line\d+<b>No.</b>", Page(tmp_path / "report.html").text)


def test_hostile_text_stays_text_everywhere(cli, monkeypatch):
    drawn, draw = [], Text.draw
    monkeypatch.setattr(Text, "draw", lambda self, renderer: drawn.append(self) or draw(self, renderer))

    def policy(obs):
        text = HOSTILE[obs.step % 5]
        return ra.Decision(None, failure=text) if obs.step > 7 else ra.Decision(obs.step % 2, memo=text)

    run = ra.generate(
        bars(HOSTILE, ["2024-03-04", "2024-03-05"]), "run", policy=policy, settings=ra.RunSettings(horizon=30)
    )
    names = [f"{text.replace('/', '')}.jsonl" for text in HOSTILE]
    for name in names:
        ra.export(run, name)
    terminal = "".join(
        cli(*command).output
        for command in (
            ["score", run, "--report", "run.html", "--export-to", "files"],
            ["score", names[0], "--report", "table.html"],
            ["compare", *names, "--report", "compare.html", "--export-to", "files"],
            *(["show", run, "--symbol", symbol] for symbol in HOSTILE),
            ["export", run, "--out", "files/decisions.csv"],
        )
    )
    spelled = [text.replace("\x1b", "\\x1b").replace("\x07", "\\x07") for text in HOSTILE]
    assert all(text in terminal for text in spelled)

    for name in ("run.html", "table.html", "compare.html"):
        page = Page(name)
        assert "script" not in page.tags
        assert all(text in page.text for text in spelled[1:])

    cells = [
        cell
        for path in Path("files").glob("*.csv")
        for row in csv.reader(path.read_text().splitlines())
        for cell in row
    ]
    assert "'=cmd()" in cells
    assert not any(cell.startswith("=") for cell in cells)

    latex = "".join(path.read_text() for path in Path("files").glob("*.tex"))
    latex = latex.replace("$-$", "-").replace(r"\allowbreak{}", "")
    assert r"\$x\_1\$ \$\textbackslash{}oops\{\$" in latex
    assert not re.search(r"(?<!\\)[$_]|\\oops|<script|\[red", latex)

    maths = [label for label in drawn if "$x_1$" in label.get_text()]
    assert maths
    assert not any(label.get_parse_math() for label in maths)

    everything = (
        terminal + latex + "".join(cells) + Path("run.html").read_text() + "".join(label.get_text() for label in drawn)
    )
    assert not {"\x1b", "\x07"} & set(everything)


def test_an_export_says_what_it_holds_and_what_is_left_from_another(cli):
    cli("generate", "--data", SMALL, "--policy", "momentum", "--out", "switching")
    cli("generate", "--data", SMALL, "--policy", "always-long", "--out", "holding")
    assert "earlier export" not in cli("score", "switching", "--export-to", "out").stderr
    assert "earlier export, such as figure-by-date.pdf" in cli("score", "holding", "--export-to", "out").stderr
    index = list(csv.DictReader(Path("out/index.csv").read_text().splitlines()))
    assert {row["report"] for row in index} == {"Timing audit of always-long"}
    assert "figure-by-date.pdf" not in {row["file"] for row in index}
