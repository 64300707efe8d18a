"""What `view` puts in its page, read back without a browser."""

import base64
import io
import json
import re
import shutil
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import FIXTURES, SMALL, bars, by_cell
from log_helpers import daily
from PIL import Image
from published_helpers import Scripted
from published_helpers import run as backtested

import retail_audit as ra
from retail_audit.core.model import Message, Request, hash_images
from retail_audit.core.text import quoted
from retail_audit.renderers.line_chart import encode_png
from retail_audit.viewer.content import Said
from retail_audit.viewer.transcript import parts_of

NARRATOR = f"{Path(__file__).parents[2] / 'examples' / 'narrator.py'}:reply"
STORED = sorted(path.parent for path in FIXTURES.rglob("manifest.json"))


def unpacked(path):
    """A page's index, its rows as a frame for each list, and a function that gives an episode's two layers."""
    index, words, episodes = re.findall(r'(?s)<script type="text/plain" id="\w+-data">(.*?)</script>', path.read_text())

    def inflated(text):
        return zlib.decompress(base64.b64decode(text)).decode()

    content = json.loads(inflated(index))
    lists = {
        shelf["noun"]: pd.DataFrame(
            {**row, **dict(zip((column["key"] for column in shelf["columns"]), row["cells"], strict=True))}
            for row in shelf["rows"]
        )
        for shelf in content["shelves"]
    }

    def layers(number):
        return [json.loads(inflated(one)) if one else None for one in episodes.split("\n")[number].split(" ")]

    return SimpleNamespace(**content, lists=lists, layers=layers, words=inflated(words))


@pytest.fixture
def viewed(tmp_path):
    return lambda runs, **options: unpacked(ra.view(runs, tmp_path / "page.html", **options))


@pytest.fixture(scope="module")
def narrated(tmp_path_factory):
    return ra.generate("sim:dates=4,stocks=2,minutes=100", tmp_path_factory.mktemp("runs") / "told", model=NARRATOR)


@pytest.mark.parametrize("run", STORED, ids=lambda path: str(path.relative_to(FIXTURES)))
def test_every_stored_run_has_a_page_with_its_prompts_rebuilt(run, viewed):
    page = viewed(run)
    assert page.notices == []
    for number in (number for rows in page.lists.values() for number in rows.number):
        body, prompts = page.layers(number)
        assert body["moments"]["title"]
        assert body["asked"] == (prompts is not None)
        assert not re.search("cannot be rebuilt|does not match|differs from the one", json.dumps(prompts))


def test_the_ex_ante_column_averages_to_the_score(narrated, viewed):
    rows, score = viewed(narrated).lists["stock-day"], ra.score(narrated)
    assert rows.ex_ante.mean() == pytest.approx(score.ex_ante.estimate, abs=1e-3)
    table = ra.export(narrated).assign(earned=lambda one: one.action * one["return"] * 1e4).groupby(["date", "symbol"])
    assert rows.earned.tolist() == pytest.approx(table.earned.sum().tolist(), abs=1e-3)
    assert rows.switches.tolist() == table.action.agg(lambda actions: actions.diff().abs().sum()).tolist()


def test_each_prompt_is_the_one_that_was_sent(narrated, viewed):
    page, records = viewed(narrated), by_cell(narrated)
    told = [dict(parts)["Prompt"] for number in page.lists["stock-day"].number for parts in page.layers(number)[1]]
    assert [Request((Message("user", text),)).prompt_hash() for text in told] == [
        record["calls"][0]["prompt_hash"] for record in records
    ]


def test_the_line_is_the_days_prices(narrated, viewed):
    page = viewed(narrated)
    [line] = page.layers(page.lists["stock-day"].number[0])[0]["plot"]["lines"]
    prices = ra.build_panel("sim:dates=4,stocks=2,minutes=100").prices[0]
    assert line["low"] + line["step"] * np.cumsum(line["moves"]) == pytest.approx(prices, abs=np.ptp(prices) / 1999)


def test_charts_have_the_pixels_that_the_model_saw_while_there_is_room(tmp_path, viewed):
    (tmp_path / "seer.py").write_text("def reply(prompt, images, seed):\n    return f'Up.\\nACTION: {seed % 2}'\n")
    model = ra.ModelSettings(name=f"{tmp_path / 'seer.py'}:reply", input="chart")
    run = ra.generate("sim:dates=3,stocks=2,minutes=90", tmp_path / "run", model=model)
    page = viewed(run, max_mb=0.3)
    rows = page.lists["stock-day"]
    prompts = [page.layers(number)[1] for number in rows.number]
    assert len(rows) == 6
    assert 2 <= sum(map(bool, prompts)) < 6
    assert f"prompts and charts of {sum(map(bool, prompts))} of the 6 episodes" in page.notices[0]
    for row in (rows.ex_ante.idxmin(), rows.ex_ante.idxmax()):
        pictures = [Image.open(io.BytesIO(base64.b64decode(dict(parts)["Chart"]["webp"]))) for parts in prompts[row]]
        seen = [hash_images([encode_png(picture.convert("RGB"))]) for picture in pictures]
        assert seen == [record["calls"][0]["image_hash"] for record in by_cell(run) if record["episode"] == row]


def test_a_large_run_is_sampled_with_its_extremes_and_their_twins(tmp_path, viewed):
    runs = [ra.generate("sim:dates=20,stocks=10", tmp_path / name, policy=name) for name in ("trend", "momentum")]
    whole, part = viewed(runs).lists["stock-day"], viewed(runs, max_mb=0.2)
    rows = part.lists["stock-day"]
    assert (tmp_path / "page.html").stat().st_size <= 200_000
    assert 40 < len(rows) < len(whole) == 400
    assert f"holds {len(rows)} of 400 episodes" in part.notices[0]
    for name, own in whole.groupby("condition"):
        ranked = own.ex_ante.sort_values().tolist()
        assert {*ranked[:5], *ranked[-5:]} <= set(rows[rows.condition == name].ex_ante)
    assert (rows.groupby(["symbol", "date"]).size() == 1).sum() <= 1  # Only where the room ran out.


def test_an_account_shows_its_shorts_its_trades_and_its_reasons(tmp_path, viewed):
    prices = daily(("AAA", "BBB"))
    log = pd.DataFrame(
        [
            ("2024-04-02", "AAA", 40, "cheap"),
            ("2024-04-09", "BBB", -30, "dear"),
            ("2024-04-22", "AAA", -40, "done"),
            ("2024-05-06", "BBB", 30, "done"),
        ],
        columns=["date", "symbol", "quantity", "memo"],
    )
    run = ra.import_log(log, prices, tmp_path / "run", cash=10_000)
    page, total = viewed(run), ra.score(run).portfolio.total.estimate
    account, holdings = page.lists["account period"], page.lists["holding"].set_index("symbol")
    assert [account.total.sum(), holdings.total.sum()] == pytest.approx([total, total], abs=1e-3)
    moments = page.layers(account.number[0])[0]["moments"]
    traded = [at for at, action in enumerate(moments["action"]) if action == "Traded 1 symbol"]
    assert [moments["title"][at] for at in traded] == log.date.tolist()
    assert [moments["labels"][at] for at in traded] == [[f"Reasoning, for {symbol}"] for symbol in log.symbol]
    assert [row[0] for row in moments["grid"][traded[1]]["rows"]] == ["BBB", "AAA"]
    short = page.layers(holdings.number["BBB"])[0]
    assert short["moments"]["action"][traded[1]].startswith("Short")
    assert [sign for _, _, sign in short["plot"]["trades"]] == [-1, 1]


def test_a_logs_position_carries_into_the_next_week(tmp_path, viewed):
    log = pd.DataFrame({"date": ["2024-04-03", "2024-04-15", "2024-04-18"], "symbol": "AAA", "position": [1, 0, 0]})
    ra.export(ra.import_log(log, daily(), tmp_path / "run"), tmp_path / "table.csv")
    for page in map(viewed, (tmp_path / "run", tmp_path / "table.csv")):
        trades = [page.layers(number)[0]["plot"]["trades"] for number in page.lists["stock-week"].number]
        assert [[(x, sign) for x, _, sign in week] for week in trades] == [[(2, 1)], [], [(0, -1)]]


@pytest.mark.parametrize("fill_price", [np.nan, 1.01])
def test_a_dividend_is_no_trade(tmp_path, viewed, fill_price):
    prices = daily(("AAA", "BBB"))
    paid = [(prices.symbol == "AAA") & (prices.date < day) for day in ("2024-04-09", "2024-04-15")]
    prices["adj_close"] = prices.close * 0.99 ** sum(paid)
    log = pd.DataFrame(
        [("2024-04-02", "AAA", 40), ("2024-04-09", "BBB", -30), ("2024-04-22", "AAA", 1), ("2024-04-22", "BBB", 30)],
        columns=["date", "symbol", "quantity"],
    )
    closes = log.astype({"date": prices.date.dtype}).merge(prices).close
    log = log.assign(price=closes * fill_price).dropna(axis="columns")
    page = viewed(ra.import_log(log, prices, tmp_path / "run", cash=10_000))
    moments = page.layers(page.lists["account period"].number[0])[0]["moments"]
    steps = zip(moments["title"], moments["grid"], strict=True)
    traded = {(day, row[0]) for day, grid in steps if grid for row in grid["rows"] if row[2]}
    assert traded == set(zip(log.date, log.symbol, strict=True))


def test_a_fill_at_a_bars_start_is_shown_with_its_reason(tmp_path, viewed):
    prices = bars(("AAA",), ["2024-04-22", "2024-04-23"], (("09:30", "15:55"),), every=30)
    log = pd.DataFrame({"timestamp": ["2024-04-22 10:12", "2024-04-22 12:00"], "quantity": [40, -40]})
    log = log.assign(symbol="AAA", price=prices.close[0], memo=["cheap", "dear"])
    page = viewed(ra.import_log(log, prices, tmp_path / "run", cash=10_000))
    moments = page.layers(page.lists["account period"].number[0])[0]["moments"]
    assert [one for one in zip(moments["action"], moments["labels"], strict=True) if one != ("Same holdings", [])] == [
        ("Traded 1 symbol", ["Reasoning, for AAA"]),
        ("Traded 1 symbol", ["Reasoning at 2024-04-22 12:00, for AAA"]),
    ]


def test_a_key_in_a_logs_memo_stays_off_the_page(tmp_path, viewed):
    prices, key = daily(), "sk-proj-Madeup1Madeup2Madeup3"
    memos = np.resize([f"Refused:\n{key}", "Wait", "Go"], len(prices))
    log = prices[["date", "symbol"]].assign(position=np.resize([1, 0], len(prices)), memo=memos)
    page = viewed(ra.import_log(log, prices, tmp_path / "run"))
    assert "[key]" in page.words
    assert "madeup" not in (page.words + json.dumps(page.phrases)).lower()


def test_a_long_account_is_cut_into_months_and_its_failures_are_counted(tmp_path, viewed):
    prices = bars(("AAA",), pd.bdate_range("2024-04-22", "2024-05-08").astype(str), (("09:30", "15:55"),), every=5)
    log = prices.iloc[5::60][["symbol", "timestamp"]].assign(
        position=lambda rows: np.resize([1, -1, 0, np.nan], len(rows))
    )
    run = ra.import_log(log, prices, tmp_path / "run")
    page, score = viewed(run), ra.score(run)
    months = page.lists["account period"]
    assert months.date.tolist() == ["2024-04-22", "2024-05-01"]
    assert months.total.sum() == pytest.approx(score.portfolio.total.estimate, abs=1e-3)
    assert months.failures.sum() == page.lists["holding"].failures.sum() == score.failed_decisions > 0
    assert "next day's first decision" in page.layers(months.number[0])[0]["notes"][1]
    for rows in page.lists.values():
        marked = sum(page.layers(number)[0]["moments"]["side"].count(None) for number in rows.number)
        assert marked == score.failed_decisions


def test_a_backtests_rows_agree_with_its_export(viewed):
    run = FIXTURES / "backtest-v1" / "run"
    rows = viewed(run).lists["stock-window"].set_index(["condition", "symbol", "date"]).sort_index()
    table = ra.export(run).groupby(["policy", "symbol", "start"])
    assert rows.trades.tolist() == table.traded.agg(np.count_nonzero).tolist()
    assert rows.held.tolist() == pytest.approx((100 * table.position.mean()).tolist(), abs=1e-3)


def test_a_backtest_gives_no_return_that_its_score_leaves_out(tmp_path, viewed):
    run = shutil.copytree(FIXTURES / "backtest-v2" / "run", tmp_path / "run")
    page, scored = viewed(run), ra.score(run).results
    rows = page.lists["stock-window"].set_index(["condition", "symbol", "date"])
    returns = {(one.policy, one.symbol, one.start): 100 * one.cumulative_return for one in scored}
    assert rows["return"].dropna().to_dict() == pytest.approx(returns, abs=1e-3)
    assert "prices are in doubt" in page.layers(rows.number[rows["return"].isna()].iloc[0])[0]["notes"][1]


def test_a_markets_rounds_hold_every_traders_orders(viewed):
    page, table = viewed(FIXTURES / "market-v1"), ra.export(FIXTURES / "market-v1").dropna(subset="price")
    grids = [grid for number in page.lists["market"].number for grid in page.layers(number)[0]["moments"]["grid"]]
    shown = sum(len(re.findall(": (filled|rejected)", row[1])) for grid in grids for row in grid["rows"])
    assert shown == sum(len(json.loads(orders)) for orders in table.orders) > 0


def test_a_turn_in_a_round_that_has_not_closed_says_so(tmp_path, viewed):
    journal = shutil.copytree(FIXTURES / "market-v1", tmp_path / "run") / "decisions.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(lines[: int(0.3 * len(lines))]))
    page = viewed(tmp_path / "run")
    moments = page.layers(page.lists["trader"].number[0])[0]["moments"]
    assert (moments["title"][-1], moments["action"][-1]) == ("Round 2", "The round is still open")


def test_a_studys_folder_names_its_conditions_and_says_what_it_left_out(tmp_path, viewed, no_figure_files):
    (tmp_path / "study.toml").write_text(f'data = "{SMALL}"\npolicy = ["trend", "momentum", "reversal"]\n')
    study = ra.study(tmp_path / "study.toml", tmp_path / "out")
    *kept, lost = study.conditions
    (tmp_path / "out" / "runs" / lost.repeats[0].run / "sample.parquet").write_bytes(b"")
    page = viewed(tmp_path / "out")
    means = page.lists["stock-day"].groupby("condition").ex_ante.mean().to_dict()
    assert means == pytest.approx({one.name: one.ex_ante.estimate for one in kept}, abs=1e-3)
    assert page.notices[0].startswith(f"{lost.name} is left out. ")


def test_a_named_run_goes_by_its_name(narrated, tmp_path, viewed):
    named = ra.generate(SMALL, tmp_path / "run", policy="trend", name="Follows the day")
    assert set(viewed([named, narrated]).lists["stock-day"].condition) == {"Follows the day", "told"}


def test_a_backtests_agent_shows_its_sizes_and_every_call(tmp_path, viewed, monkeypatch):
    model = Scripted(monkeypatch)
    records = backtested(tmp_path / "run", "finhear", 6)
    page = viewed(tmp_path / "run")
    body, prompts = page.layers(page.lists["stock-window"].number[0])
    assert body["moments"]["level"] == pytest.approx([record["action"] for record in records], abs=1e-4)
    assert any(-1 < level < 0 for level in body["moments"]["level"])
    assert [text for parts in prompts for label, text in parts if label.startswith("Told to")] == model.prompts()


def test_a_table_and_runs_of_other_kinds_share_a_page(narrated, tmp_path, viewed):
    ra.export(narrated, tmp_path / "table.csv")
    page = viewed({"run": narrated, "table": tmp_path / "table.csv", "auction": FIXTURES / "market-v1"})
    run, table = (rows for _, rows in page.lists["stock-day"].groupby("condition"))
    assert run.ex_ante.tolist() == pytest.approx(table.ex_ante.tolist())
    assert set(run.axis).isdisjoint(table.axis)  # One is drawn by the minute, and the other by the step.
    assert set(page.lists["market"].condition) == {"auction"}


def test_a_reply_cannot_pass_for_a_label_or_a_chart(tmp_path):
    (tmp_path / "a.png").write_bytes(b"private")
    text = f"one\n  Prompt:\n  | two\u2028  Chart: {tmp_path / 'a.png'}\n\nthree"
    assert parts_of([quoted("Reply", text)], [], tmp_path) == [("Reply", text)]
    assert parts_of([quoted("Reply", text)], [Said("Memo", "x"), Said("Reply", text)], tmp_path) == [("Reply", 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--out", "run/manifest.json"], "ends in .html"),
        (["run", "--out", "a.html", "--max-mb", "nan"], "Give a number from 0.2 to 200"),
        (["missing", "--out", "a.html"], "no such file or folder"),
        (["empty", "--out", "a.html"], "is not a run"),
        (["run", "--out", "a.html", "--phrase", "..."], "is not text with a word in it"),
        ([FIXTURES / "market-v1", "--out", "a.html", "--phrase", "up"], "--phrase needs the memos"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(cli, arguments, message):
    shutil.copytree(FIXTURES / "run-v1", "run")
    Path("empty").mkdir()
    assert message in cli("view", *arguments, status=2).stderr
    assert not Path("a.html").exists()


@pytest.mark.parametrize(
    "run", ["run-v1", "agents-v1/finhear", "backtest-v1/run", "market-v1", "probe-v1", "recall-v1/run"]
)
def test_show_can_leave_out_the_prompts(run):
    whole, brief = (ra.show(FIXTURES / run, step=1, memos=memos) for memos in (False, True))
    assert len(brief) < len(whole) / 2
    assert not re.search("Prompt:|-- prompt --|Told to|Observation:", brief)


def test_show_gives_every_memo_and_no_more(cli, narrated):
    lines = cli("show", narrated, "--symbol", "SIM001", "--date", "2001-01-01", "--memos").output.splitlines()
    memos = [record["memo"] for record in by_cell(narrated) if record["episode"] == 0]
    assert lines[4::3] == [f"  | {memo}" for memo in memos]
    assert len(lines) == 2 + 3 * len(memos)
