"""The verdict on an imported account, in `score`, its report and `compare`."""

import json
from dataclasses import replace

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

import retail_audit as ra
from retail_audit.audit.log_import.archive import Imported
from retail_audit.reports import write as page_writer

SUMMANDS = ("passive", "timing", "selection", "sizing", "execution", "fees")


def sessions(number):
    return exchange_calendars.get_calendar("XNYS").sessions_in_range("2021-01-04", "2023-12-29")[-number:]


def table(times, **columns):
    """Arrays of (times, symbols) as a table with a row for each cell."""
    symbols = [f"S{number}" for number in range(next(iter(columns.values())).shape[1])]
    keys = {"symbol": np.tile(symbols, len(times)), "timestamp": np.repeat(times, len(symbols))}
    return pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})


def walk(steps=200, symbols=8, reversal=0.0, seed=0):
    """Daily returns, their closes, and the table of those."""
    random = np.random.default_rng(seed)
    returns = random.normal(0, 0.005, (steps, 1)) + random.normal(0, 0.015, (steps, symbols))
    for step in range(1, steps):
        returns[step] -= reversal * returns[step - 1]
    closes = 100 * np.cumprod(1 + returns, axis=0)
    return returns, closes, table(sessions(steps), close=closes)


def positions(held):
    return table(sessions(len(held)), position=held)


def said(result):
    return " ".join(str(result).split())


@pytest.fixture
def run(tmp_path):
    return lambda log, prices, name="run", **options: ra.import_log(log, prices, tmp_path / name, **options)


@pytest.fixture
def page(tmp_path, monkeypatch):
    """The report that a function writes. Its charts are left blank, for speed."""
    monkeypatch.setattr(page_writer, "render", lambda *_, **__: b"")

    def write(function, source):
        function(source, report=tmp_path / "page.html")
        return (tmp_path / "page.html").read_text("utf-8")

    return write


@pytest.fixture(scope="module")
def reverting():
    return walk(reversal=0.25)


@pytest.fixture(scope="module")
def sizer(reverting, tmp_path_factory):
    """Buys 1,000 shares after a large fall, where its edge is, and keeps 10 of whatever rose."""
    returns, _, prices = reverting
    held = np.where(returns < -0.02, 1000, np.where(returns > 0, 10, 0))
    return held, ra.import_log(positions(held), prices, tmp_path_factory.mktemp("logs") / "sizer")


def test_an_agent_that_earns_by_its_sizes_is_favourable_though_long_or_flat_it_is_adverse(cli, reverting, sizer):
    held, path = sizer
    found = json.loads(cli("score", path, "--json").stdout)
    account = found["portfolio"]
    assert (found["verdict"], found["verdict_basis"]) == ("favourable", "portfolio")
    assert found["ex_ante"]["high"] < 0
    assert "says adverse instead" in " ".join(found["summary"])
    profit = np.sum(held[:-1] * np.diff(reverting[1], axis=0))
    assert [account["gross_profit"], account["net_profit"]] == pytest.approx([profit, profit])
    assert sum(account[name]["estimate"] for name in SUMMANDS) == pytest.approx(account["total"]["estimate"])
    assert sum(one["net_profit"] for one in account["contributors"]) == pytest.approx(profit)
    best = account["contributors"][0]
    assert account["best_symbol"] == best["symbol"]
    assert account["active_without_best"]["estimate"] == pytest.approx(account["active"]["estimate"] - best["active"])


def test_the_terminal_leads_with_the_account_and_accuses_no_daily_agent_of_bounce(sizer):
    score = ra.score(sizer[1])
    text = said(score)
    assert text.index("Active: its choices") < text.index("The long/flat reading takes") < text.index("Timing alpha")
    assert "this one history" in text
    assert "bounce" not in " ".join([*score.summary, *score.warnings])
    assert score.controls["delayed_ex_ante"].reason == "needs steps of 15 minutes or less"


def test_the_report_draws_the_account(sizer, tmp_path, monkeypatch):
    render, drawn = page_writer.render, {}

    def draw_the_accounts(chart, kind, narrow=False):
        if chart.key in ("account", "exposure", "portfolio", "split") and not narrow:
            drawn[chart.key] = render(chart, kind)
        return b""

    monkeypatch.setattr(page_writer, "render", draw_the_accounts)
    ra.score(sizer[1], report=tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text("utf-8")
    assert len(drawn) == 4
    assert b"Passive" in drawn["account"]
    assert html.index("Favourable: this agent") < html.index("Break-even cost") < html.index("Timing alpha")


@pytest.mark.parametrize("style", ["long and short", "only short", "always long"])
def test_shorts_and_resizes_get_a_verdict_where_long_or_flat_gives_none_or_the_wrong_one(run, page, style):
    returns, _, prices = walk()
    rises, draw = np.roll(returns, -1, axis=0) > 0, np.random.default_rng(1).random(returns.shape)
    long, short = draw < 0.4 * np.where(rises, 0.46, 0.54), draw > 1 - 0.4 * np.where(rises, 0.25, 0.75)
    held = {"long and short": 1 * long - short, "only short": -1 * short, "always long": 100 - 90 * short}[style]
    path = run(positions(held), prices)
    score = ra.score(path)
    assert (score.verdict, score.verdict_basis) == ("favourable", "portfolio")
    assert score.portfolio.long_flat_verdict != "favourable"
    assert (score.portfolio.net_profit is None) == ("profit" in score.reasons) == (style != "always long")
    assert "Verdict: favourable" in said(score)
    assert "Favourable: this agent" in page(ra.score, path)
    assert ra.compare([path, path]).runs[0].verdict == "favourable"


def day_trades(fee):
    """Fills that buy 100 shares and sell them within each day, for 0.30 more on average, and the days' bars."""
    _, closes, prices = walk(40, 1)
    gains = np.random.default_rng(2).normal(0.3, 0.2, 40)
    buys = pd.DataFrame({"symbol": "S0", "date": sessions(40), "quantity": 100, "price": closes[:, 0], "fee": fee})
    fills = pd.concat([buys, buys.assign(quantity=-100, price=buys.price + gains)]).sort_values("date", kind="stable")
    return fills, prices.assign(high=prices.close + 2, low=prices.close - 2), 100 * gains.sum()


@pytest.mark.parametrize(("fee", "words"), [(1.0, "do not undo the gain"), (20.0, "undo the gain, and leave -")])
def test_round_trips_inside_bars_are_judged_before_fees_and_the_fees_are_weighed(run, page, fee, words):
    fills, prices, gross = day_trades(fee)
    path = run(fills, prices, cash=1e7)
    score = ra.score(path)
    account = score.portfolio
    assert (score.verdict, account.long_flat_verdict) == ("favourable", "unscorable")
    assert [account.gross_profit, account.net_profit] == pytest.approx([gross, gross - 80 * fee])
    assert account.execution.estimate == pytest.approx(100 * gross / 1e7, rel=1e-3)
    assert account.break_even_bps.estimate == pytest.approx(1e4 * gross / (100 * fills.price.sum()), rel=1e-3)
    assert words in said(score)
    assert ("but the fees undo it" in page(ra.score, path)) == (fee > 1)


@pytest.mark.parametrize(("steps", "reason"), [(6, "needs 10 steps"), (40, "never differs from passive")])
def test_too_few_steps_or_a_passive_account_is_unscorable(run, page, steps, reason):
    weights = np.full((steps, 1), 0.5) if steps > 10 else np.linspace(0.1, 0.9, steps)[:, None]
    path = run(table(sessions(steps), weight=weights), walk(steps, 1)[2], settings=ra.LogSettings(kind="positions"))
    score = ra.score(path)
    assert (score.verdict, score.verdict_basis) == ("unscorable", "portfolio")
    assert reason in score.summary[0]
    assert reason in page(ra.score, path)


def with_facts(monkeypatch, **facts):
    opened = Imported.open
    monkeypatch.setattr(Imported, "open", lambda path: replace(one := opened(path), facts=replace(one.facts, **facts)))


@pytest.mark.parametrize(("ours", "warned"), [(1000.4, False), (1100.0, True)])
def test_the_logs_own_profit_and_any_doubts_stand_beside_ours(sizer, page, monkeypatch, ours, warned):
    with_facts(monkeypatch, own_profit=1000.0, comparable_profit=ours, doubts=("Left out <b>3</b> rows.",))
    score = ra.score(sizer[1])
    assert f"states +1,000.00, where we count +{ours:,.2f}" in said(score)
    assert any("states a profit of +1,000.00" in warning for warning in score.warnings) == warned
    assert said(score).endswith("Caution: Left out <b>3</b> rows.")
    assert "Left out &lt;b&gt;3&lt;/b&gt; rows." in page(ra.score, sizer[1]).partition("</section>")[0]


@pytest.mark.parametrize(("share", "verdict"), [(0.99, "favourable"), (1.01, "unscorable"), (None, "unscorable")])
def test_favourable_is_withheld_just_when_open_trades_could_bring_the_interval_to_zero(
    sizer, monkeypatch, share, verdict
):
    low = ra.score(sizer[1]).portfolio.active.low
    with_facts(monkeypatch, closed_only=True, unlisted_loss=share and share * low / 100)
    score = ra.score(sizer[1])
    assert score.verdict == score.portfolio.verdict == verdict
    assert all(flag in score.summary[-1] for flag in ("--log-none-open", "--log-until"))


@pytest.mark.parametrize("sized", [True, False])
def test_an_agent_that_only_closes_its_winners_is_not_favourable(run, page, sized):
    _, closes, prices = walk(250, 30)
    days, random, trips = sessions(250), np.random.default_rng(3), []
    for number, path in enumerate(closes.T):
        entry = None
        for step, price in enumerate(path):
            if entry is None and random.random() < 0.05:
                entry = step
            elif entry is not None and price > 1.03 * path[entry]:
                trips.append((f"S{number}", days[entry], days[step], 100))
                entry = None
    log = pd.DataFrame(trips, columns=["symbol", "entry_time", "exit_time", "quantity"]).iloc[:, : 4 if sized else 3]
    path = run(log, prices)
    score = ra.score(path)
    assert (score.verdict, score.verdict_basis) == ("unscorable", "portfolio" if sized else "ex_ante")
    assert "withheld" in score.summary[0]
    assert "Add the open positions" in " ".join(score.warnings)
    assert "open trades may be missing" in page(ra.score, path)
    assert ra.score(run(log, prices, "whole", settings=ra.LogSettings(none_open=True))).verdict == "favourable"


def test_a_long_or_flat_log_keeps_its_ex_ante_verdict_and_says_when_the_split_disagrees(run):
    random = np.random.default_rng(4)
    noise = random.normal(0, 0.01, (300, 7))
    noise -= noise.mean(axis=0)
    returns = (0.003 + noise[:, 6:]) * [2, 2, 1, 1, 0, 0, 1] + noise * [1, 1, 1, 1, 1, 1, 0]
    high_betas = (random.random((300, 6)) < [0.97, 0.97, 0.03, 0.03, 0.03, 0.03]).astype(int)
    prices = table(sessions(300), close=100 * np.cumprod(1 + returns, axis=0))
    score = ra.score(run(positions(high_betas), prices, index="S6"))
    assert (score.verdict, score.verdict_basis, score.portfolio.verdict) == ("favourable", "ex_ante", "undetected")
    assert "The split of the account disagrees" in score.summary[-1]
    assert said(score).index("Timing alpha") < said(score).index("Active: its choices")


@pytest.fixture(scope="module")
def minutes():
    """The times of five days of minutes, prices that nothing predicts, and closes 4 bps to either side of those."""
    random = np.random.default_rng(5)
    times = np.add.outer(sessions(5).to_numpy(), np.arange(571, 961).astype("timedelta64[m]")).ravel()
    middle = 50 * np.cumprod(1 + random.normal(0, 0.001, (len(times), 2)), axis=0)
    return times, middle, middle * (1 + 0.0004 * random.choice([-1, 1], middle.shape))


@pytest.mark.parametrize(("size", "basis"), [(1, "ex_ante"), (100, "portfolio")])
def test_buying_after_a_down_tick_is_flagged_as_bounce(run, page, minutes, size, basis):
    times, _, closes = minutes
    held = size * (np.diff(closes, axis=0, prepend=closes[:1]) < 0)
    path = run(table(times, position=held), table(times, close=closes), settings=ra.LogSettings(stamps="decision"))
    score = ra.score(path)
    assert (score.verdict, score.verdict_basis) == ("favourable", basis)
    assert "Traded one step late, the effect shrinks and is no longer clear, so it may be bid-ask" in said(score)
    assert any("bid-ask bounce" in warning for warning in score.warnings)
    assert "but that may be bid-ask bounce" in page(ra.score, path)


@pytest.mark.parametrize(("sees", "words"), [(30, "survives"), (1, "rests on the log's fill prices")])
def test_slow_skill_or_quick_skill_at_real_fill_prices_is_not_called_bounce(run, minutes, sees, words):
    times, middle, closes = minutes
    traded = np.diff(100 * (np.roll(middle, -sees, axis=0) > middle), axis=0, prepend=0)
    if sees == 1:  # It trades a little before each close, and pays a spread of 2 bps.
        times_traded, paid = times - np.timedelta64(5, "s"), middle * (1 + 0.0001 * np.sign(traded))
    else:
        times_traded, paid = times, closes
    fills = table(times_traded, quantity=traded, price=paid)[traded.ravel() != 0]
    score = ra.score(run(fills, table(times, close=closes), settings=ra.LogSettings(stamps="decision")))
    assert score.verdict == "favourable"
    assert words in " ".join(score.summary)
    assert not score.portfolio.may_be_bounce


def test_accounts_are_compared_on_the_times_they_share_with_holms_correction(run, page, reverting, sizer):
    (returns, _, prices), (held, path) = reverting, sizer
    chaser = run(positions(np.where(returns > 0, 500, 5)), prices, "chaser")
    later = run(positions(held[120:]), prices, "later")
    comparison = ra.compare([path, chaser, later])
    whole, partial, _ = comparison.pairs
    actives = [one.portfolio.active.estimate for one in comparison.runs]
    assert whole.portfolio["active"].estimate == pytest.approx(actives[0] - actives[1])
    assert (whole.portfolio["active"].n, partial.portfolio["active"].n) == (199, 79)
    smallest = min(comparison.pairs, key=lambda pair: pair.portfolio["active"].p_value)
    assert smallest.adjusted_p["active"] == pytest.approx(3 * smallest.portfolio["active"].p_value)
    assert "The choices of sizer earned more than those of chaser" in said(comparison)
    assert "The accounts of sizer and later cover different times" in " ".join(comparison.warnings)
    assert "sizer minus chaser, on 199 steps" in page(ra.compare, [path, chaser, later])
    json.dumps(comparison.to_dict(), allow_nan=False)


def test_compare_says_so_when_bases_or_markets_differ_and_refuses_accounts_that_never_meet(run, reverting, sizer):
    (_, _, prices), (held, path) = reverting, sizer
    plain = run(positions(1 * (held > 0)), prices, "plain", index="S0")
    warnings = " ".join(ra.compare([path, plain]).warnings)
    assert "only sizer gives sizes or shorts" in warnings
    assert "against different markets" in warnings
    comparison = ra.compare({"sizer": path, "table": ra.export(plain)})
    assert comparison.pairs[0].portfolio is None
    assert "only sizer has an account" in " ".join(comparison.warnings)
    early, late = run(positions(held)[:400], prices, "early"), run(positions(held[120:]), prices, "late")
    with pytest.raises(ra.InputError, match="share a stretch of time"):
        ra.compare([early, late])


def test_compare_adds_up_shorter_steps_to_match_longer_ones(run, minutes):
    times, middle, _ = minutes
    held = np.random.default_rng(6).integers(1, 100, (len(times) // 30, 2))
    log, prices = table(times[29::30], position=held), table(times, close=middle)
    options = {"settings": ra.LogSettings(stamps="decision"), "cash": 1e7}
    comparison = ra.compare([run(log, prices, "fine", **options), run(log, prices, "coarse", horizon=30, **options)])
    total = comparison.pairs[0].portfolio["total"]
    assert (total.n, total.estimate) == (63, pytest.approx(0, abs=1e-7))
    assert "The steps of fine and coarse differ" in " ".join(comparison.warnings)
