"""Daily files in vendors' layouts give the returns that their holders had."""

import numpy as np
import pandas as pd
import pytest
from daily_helpers import FREE, backtest, walk

import retail_audit as ra
from retail_audit.panels.daily.load import load_market

DAYS = pd.bdate_range("2024-04-01", periods=8)


def crsp(permno, ticker, prices, returns, factors=1.0, **more):
    columns = {"PERMNO": permno, "date": DAYS[: len(prices)].strftime("%Y%m%d"), "TICKER": ticker, "PRC": prices}
    return pd.DataFrame({**columns, "VOL": 1000, "RET": returns, "CFACPR": factors, "OPENPRC": np.abs(prices), **more})


SPLIT = crsp(90001, "ZZA", [50] * 4 + [40] * 4, ["C"] + [0] * 7, [1.25] * 4 + [1] * 4)
QUOTED = crsp(90002, "ZZB", [20, 20, 20, -16, -12, -10, -10, -10], [0, 0, 0, -0.2, -0.25, -1 / 6, 0, 0])


def closes(frame, tmp_path, **flags):
    frame.to_csv(tmp_path / "crsp.csv", index=False)
    market = load_market(tmp_path / "crsp.csv", bars=ra.BarSettings(**flags))
    return {symbol: (bars.closes / bars.closes[0]).tolist() for symbol, bars in market.bars.items()}


@pytest.mark.parametrize("columns", [None, "close=PRC"])
def test_crsp_s_split_is_no_loss_and_its_negative_prices_are_prices(tmp_path, columns):
    pd.concat([SPLIT, QUOTED]).to_csv(tmp_path / "crsp.csv", index=False)
    seen, terms = [], {"symbols": "ZZA,ZZB", "history": "0d", "start": "2024-04-01", **FREE}
    run = backtest(
        tmp_path / "crsp.csv",
        tmp_path / "run",
        lambda obs: seen.append(obs) or 1,
        bars=ra.BarSettings(columns=columns),
        **terms,
    )
    score = ra.score(run)
    assert [(one.cumulative_return, one.delisted) for one in score.results] == [
        (0, False),
        (pytest.approx(-0.5), False),
    ]
    assert not score.warnings and [obs.prices[-1] for obs in seen if obs.symbol == "ZZA"] == [50] * 4 + [40] * 3


def test_crsp_s_dividends_gaps_and_repeated_rows(tmp_path):
    paying = crsp(1, "DIV", [10, 9, np.nan, 9, 4.5, 4.5], [0.5, 0, -99, 0, "B", 0], [2, 2, 2, 2, 1, 1])
    found = closes(pd.concat([paying, paying[1:2], SPLIT]).sample(frac=1, random_state=0), tmp_path)
    assert found["DIV"] == pytest.approx([1] * 5)
    assert closes(SPLIT.drop(columns="RET"), tmp_path)["ZZA"] == pytest.approx([1] * 8)


def test_crsp_s_securities_go_by_permno_and_not_by_ticker(tmp_path):
    renamed = SPLIT.assign(TICKER=["OLD"] * 3 + [None] + ["ZZB"] * 4)
    assert list(closes(pd.concat([renamed, QUOTED]), tmp_path)) == ["ZZB.90001", "ZZB.90002"]
    assert list(closes(renamed, tmp_path)) == ["ZZB"]
    assert list(closes(SPLIT.drop(columns="TICKER"), tmp_path)) == ["90001"]


def test_crsp_s_delisting_return_is_what_holders_get(tmp_path):
    failed = crsp(3, "BAD", [10, 10, 10, np.nan], [0, 0, 0, None], DLRET=[None, None, None, -0.3])
    assert closes(pd.concat([failed, SPLIT]), tmp_path)["BAD"] == pytest.approx([1, 1, 0.7])


def test_crsp_s_newer_names(tmp_path):
    names = {"date": "DlyCalDt", "PRC": "DlyPrc", "RET": "DlyRet", "OPENPRC": "DlyOpen", "CFACPR": "DlyCumFacPr"}
    assert closes(SPLIT.rename(columns=names), tmp_path)["ZZA"] == pytest.approx([1] * 8)


@pytest.mark.parametrize(
    "names",
    [
        {"adj_close": "adjusted"},
        {"open": "PX_OPEN", "close": "PX_LAST", "high": "PX_HIGH", "low": "PX_LOW"},
        {"open": "Price Open", "close": "Price Close", "adj_close": "Adjusted Price"},
        {"close": "Unadjusted Close"},
    ],
)
def test_vendors_names_give_the_same_bars(names):
    data = walk().assign(adj_close=lambda rows: rows.close * np.linspace(0.8, 1, len(rows)))
    clean, found = load_market(data), load_market(data.rename(columns=names))
    assert found.bars["AAA"].opens == pytest.approx(clean.bars["AAA"].opens) and not found.unadjusted | found.no_opens


@pytest.mark.parametrize("kept", [["close"], []])
def test_an_adjusted_open_is_adjusted_once(kept):
    data = walk().assign(adj_close=lambda rows: rows.close * np.linspace(0.8, 1, len(rows)))
    opens = data.open * data.adj_close / data.close
    found = load_market(data[["symbol", "date", "adj_close", *kept]].assign(adjOpen=opens))
    assert found.bars["AAA"].opens == pytest.approx(opens.to_numpy())


def test_one_bare_file_is_one_stock_and_says_what_it_lacks_as_it_starts(cli):
    walk()[["date", "close"]].to_csv("AAA.csv", index=False)
    said = cli("backtest", "--data", "AAA.csv", "--history", "3m", "--out", "run").stderr
    assert said.index("no adjusted close for AAA") < said.index("Running") > said.index("no opens for AAA")
    assert "could be chosen" not in said and not ra.score("run").skipped


def returns_of(data, tmp_path, **terms):
    run = backtest(data, tmp_path / "run", "buy-and-hold", history="0d", start="2024-04-01", **terms, **FREE)
    return {one.symbol: round(one.cumulative_return, 4) for one in ra.score(run).results}


def test_a_loss_that_crsp_states_is_never_taken_for_a_split(tmp_path):
    halved = crsp(3, "HALF", [10] * 4 + [5] * 4, [0] * 4 + [-0.5, 0, 0, 0])
    failed = crsp(4, "GONE", [10] * 4, [0] * 4, DLRET=[None] * 3 + [-1])
    data = pd.concat([halved, failed, SPLIT]).drop(columns="OPENPRC")
    assert returns_of(data, tmp_path, symbols="HALF,GONE") == {"GONE": -1, "HALF": -0.5}


def test_a_delisting_on_a_row_with_no_price_is_charged_and_a_haircut_on_top_is_named(tmp_path, caplog):
    data = pd.concat([crsp(4, "GONE", [10, 10, 10, 0], [0, 0, 0, -0.4]), SPLIT])
    data = data.rename(columns={"PRC": "DlyPrc", "RET": "DlyRet"})
    assert returns_of(data, tmp_path, symbols="GONE") == {"GONE": -0.4}
    assert not any("--haircut" in bias for bias in ra.score(tmp_path / "run").biases)
    returns_of(data, tmp_path / "again", symbols="GONE", haircut=0.3)
    assert "--haircut is charged on top" in caplog.text


def test_crsp_beside_another_layout_and_with_its_own_list_of_members(tmp_path):
    (folder := tmp_path / "data").mkdir()
    pd.concat([SPLIT, QUOTED]).to_csv(folder / "crsp.csv", index=False)
    walk(["SPY"], "2024-04-01", "2024-04-10").to_csv(folder / "SPY.csv", index=False)
    assert returns_of(folder, tmp_path, symbols="ZZA,ZZB") == {"ZZA": 0, "ZZB": -0.5}
    members = pd.DataFrame({"permno": [90002], "start": "2020-01-01", "ending": "2024-12-31"})
    market = load_market(folder / "crsp.csv", members=members, bars=ra.BarSettings(columns="symbol=PERMNO"))
    assert market.members.symbol.tolist() == ["90002"] and market.bars["90001"].closes == pytest.approx(50)


@pytest.mark.parametrize("flag", [1, True, "false"])
def test_a_flag_called_adjusted_is_no_price(flag):
    data = walk().drop(columns="adj_close")
    assert load_market(data.assign(adjusted=flag)).bars["AAA"].closes == pytest.approx(data.close.to_numpy())
