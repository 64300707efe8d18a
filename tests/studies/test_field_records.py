"""Some figures of docs/results/field.md, worked out again from the real records."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from log_helpers import real_records

from studies.field import finsaber, leaks, logs, markets, sources
from studies.field.curves import read_curves
from studies.field.report import markdown
from studies.field.verdicts import with_interval

PAGE = (Path(__file__).parents[2] / "docs" / "results" / "field.md").read_text(encoding="utf-8")


def folder(name):
    return sources.SOURCES[name].folder(real_records())


@pytest.fixture(scope="module")
def days():
    return {agent: finsaber.read_days(folder("finsaber"), agent) for agent in sources.FINSABER_AGENTS}


@pytest.mark.parametrize("name", [name for name, source in sources.SOURCES.items() if source.digest])
def test_the_records_are_those_behind_the_page(name):
    assert sources.digest_of(folder(name), sources.SOURCES[name]) == sources.SOURCES[name].digest


def test_finmem_and_finagent_are_as_published(days):
    scores = {agent: finsaber.score_months(finsaber.once_each(one)) for agent, one in days.items()}
    assert markdown(finsaber.timing_listing(scores)) in PAGE
    assert markdown(finsaber.inference_listing(days)) in PAGE


def test_finmems_timing_alpha_follows_from_its_formula(days):
    months = finsaber.once_each(days["FinMem"])
    keys = [months.symbol, months.month]
    exposure = months.action.groupby(keys).transform("mean")
    alpha = 1e4 * ((months.action - exposure) * months.stock).groupby(keys).sum()
    assert f"| Timing alpha, in all months | {alpha.mean():.1f} " in PAGE
    assert not months.duplicated(["symbol", "day"]).any()


def test_the_curves_returns_fall_on_the_same_days_as_yahoos(days):
    bars = pd.read_parquet(real_records().parent / "daily" / "core_daily.parquet")
    bars = bars.assign(day=pd.to_datetime(bars.date), yahoo=bars.groupby("symbol").adj_close.pct_change())
    both = days["FinMem"].merge(bars[["symbol", "day", "yahoo"]])
    assert both.stock.corr(both.yahoo) > 0.9985
    assert all(abs(both.stock.corr(both.yahoo.shift(lag))) < 0.01 for lag in (-1, 1))


@pytest.mark.parametrize("strategy", ["FinMem", sources.HOLDING])
def test_the_pickles_give_the_curves_that_pandas_gave(strategy):
    table = pd.read_parquet(folder("finsaber") / "equity_curves.parquet")
    expected = table[(table.selector == "selected_4") & (table.agent == strategy)].groupby(["window", "symbol"])
    curves = read_curves(folder("finsaber") / sources.finsaber_file("selected_4", strategy))
    assert len(curves) == len(expected) == 66
    for key, rows in expected:
        np.testing.assert_array_equal(curves[key], rows.equity)
        np.testing.assert_array_equal(curves[key].index, rows.date)


def test_the_crypto_accounts_are_as_published(tmp_path):
    table = PAGE[PAGE.index("| AI-Trader, crypto | Steps") :].split("\n\n")[0]
    for agent in logs.audit_arena(folder("ai-trader"), sources.AI_TRADER_ARENAS[-1], tmp_path):
        [row] = (line for line in table.splitlines() if line.startswith(f"| {agent.name} |"))
        assert f"| {with_interval(agent.decisive)} | {agent.could_miss:.1f} |" in row


def test_the_markets_are_as_published(tmp_path):
    [listing] = markets.audit_markets(folder("markets"), tmp_path).listings
    assert markdown(listing) in PAGE


def test_every_later_date_is_labelled_and_counted_as_published():
    groups = leaks.ai_trader_groups(folder("ai-trader")) | leaks.trading_agents_groups(folder("tradingagents"))
    counts, hits = leaks.count_leaks(groups)
    assert markdown(counts) in PAGE
    labels = [row[4] for row in hits.rows]
    assert (len(labels), labels.count("leak"), labels.count("unread")) == (20 + 18, 8 + 13, 0)


def test_trading_agents_quotes_a_price_of_2025_on_most_days():
    [records] = leaks.trading_agents_groups(folder("tradingagents")).values()
    quoting = [record for record in records if re.search(r"\$25[78]\.\d\d", record.words)]
    assert (len(quoting), len(records)) == (14, 19)
