"""The split of an account's return, against a slow and literal reading of its formulas."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from retail_audit.scorers.portfolio import split as split_module
from retail_audit.scorers.portfolio.history import AccountHistory
from retail_audit.scorers.portfolio.part import Part
from retail_audit.scorers.portfolio.split import split_account

AI_TRADER = Path(__file__).parents[3] / "shared" / "data" / "agent_logs" / "ai_trader"
SUMMANDS = ("passive", "timing", "selection", "sizing", "execution", "fees")


def history_of(weights, returns, **given):
    steps = len(weights)
    plain = {
        "times": np.datetime64("2024-01-01T16:00", "us") + np.arange(steps) * np.timedelta64(12, "h"),
        "symbols": np.arange(weights.shape[1]),
        "market": returns.mean(axis=1),
        "values": np.ones(steps),
        "steps_per_day": 2,
        "days_per_year": 252,
        **dict.fromkeys(("execution", "fees"), np.zeros(weights.shape)),
        **dict.fromkeys(("traded", "inside"), np.zeros(steps)),
    }
    return AccountHistory(weights=weights, returns=returns, **plain | given)


def busy(seed=0, shape=(40, 5)):
    random = np.random.default_rng(seed)
    weights = random.normal(0.1, 0.2, shape) * (random.random(shape) < 0.6)
    returns = random.normal(0, 0.01, (shape[0], 1)) * np.linspace(0.5, 2, shape[1]) + random.normal(0, 0.01, shape)
    costs = {"execution": random.normal(0, 1e-3, shape), "fees": -1e-4 * random.random(shape)}
    return history_of(weights, returns, inside=random.normal(0.3, 0.3, shape[0]), **costs)


def literal(history):
    """Each part's value at each step, and how much its interval is widened."""
    w, r, m, mu = history.weights, history.returns, history.market, 0.1 / 252 / history.steps_per_day

    def decayed(x, t, half_life):
        return sum(2 ** (-(t - 1 - s) / half_life) * x[s] for s in range(t))

    rows, ones, half_life = [], np.ones(len(m)), 20 * history.steps_per_day
    for t in range(len(m)):
        n = decayed(ones, t, 250)
        beta = (n * decayed(r * m[:, None], t, 250) / decayed(m**2, t, 250) + 20) / (n + 20) if t else 1
        e, usual = r[t] - beta * m[t], decayed(w, t + 1, half_life) / decayed(ones, t + 1, half_life)
        equal = np.array([w[t][np.sign(w[t]) == np.sign(one)].mean() for one in w[t]])
        gap = np.sum((w[t] - usual) * beta)
        parts = [np.sum(usual * beta) * m[t] + gap * mu, gap * (m[t] - mu), equal @ e, (w[t] - equal) @ e]
        rows.append([*parts, history.execution[t].sum(), history.fees[t].sum(), gap])
    found = pd.DataFrame(rows, columns=[*SUMMANDS, "gap"])
    found["active"] = found.timing + found.selection + found.sizing + found.execution
    found["total"] = (w * r + history.execution + history.fees).sum(axis=1)
    inside = max(abs(history.inside.mean()), abs(found.execution @ m / (m @ m)))
    guards = {"timing": mu * abs(found.pop("gap").mean()), "execution": mu * inside}
    return found, guards | {"active": sum(guards.values())}


@pytest.mark.parametrize("cells", [1 << 19, 80])
def test_every_part_and_interval_is_as_the_formulas_say_whatever_the_block(monkeypatch, cells):
    monkeypatch.setattr(split_module, "CELLS", cells)
    history = busy()
    split, (expected, guards) = split_account(history), literal(history)
    assert set(split.parts) == set(expected)
    for name, x in expected.items():
        steps, squares = len(x), np.sum(x**2)
        freedom = min(steps - 1, max(2, 3 * squares**2 / np.sum(x**4)))
        reach = stats.t.ppf(0.975, freedom) * np.sqrt(squares) / steps + guards.get(name, 0)
        found = split.parts[name].summed()
        assert split.parts[name].earned == pytest.approx(x.to_numpy(), abs=1e-14)
        assert [found.low, found.high] == pytest.approx(100 * steps * (x.mean() + np.array([-reach, reach])))
        assert (found.p_value < 0.05) == (found.sign != 0)
    assert sum(split.parts[name].earned for name in SUMMANDS) == pytest.approx(expected.total.to_numpy(), abs=1e-15)
    assert split.active_by_symbol.sum() == pytest.approx(expected.active.sum())


def test_a_later_step_changes_no_earlier_part():
    history, other = busy(), busy(1)
    names = ("weights", "returns", "market")
    changed = replace(history, **{n: np.concatenate([getattr(history, n)[:25], getattr(other, n)[25:]]) for n in names})
    for name, part in split_account(history).parts.items():
        assert split_account(changed).parts[name].earned[:25] == pytest.approx(part.earned[:25], abs=1e-16)


def test_leaving_a_symbol_out_or_trading_late_is_the_split_of_that_other_account():
    history = busy()
    others = np.arange(5) != 2
    emptied = replace(history, **{name: getattr(history, name) * others for name in ("weights", "execution", "fees")})
    late = history_of(np.vstack([np.zeros(5), history.weights[:-1]]), history.returns)
    for how, other in (({"without": 2}, emptied), ({"late": True}, late)):
        found = split_account(history, **how).parts
        for name, expected in literal(other)[0].items():
            assert found[name].earned == pytest.approx(expected.to_numpy(), abs=1e-14)


def test_holding_the_market_is_all_passive_even_if_it_starts_still():
    returns = np.append([0, 0], np.random.default_rng(0).normal(0, 0.01, 30))[:, None]
    parts = split_account(history_of(np.ones(returns.shape), returns)).parts
    assert parts["active"].is_zero
    assert parts["passive"].summed().estimate == pytest.approx(100 * returns.sum())


def test_buying_at_an_open_and_selling_at_the_next_days_close_gets_no_credit_for_drift():
    returns = 0.1 / 252 + np.tile([0.001, 0.001, -0.001, -0.001], 100)[:, None]
    second_day = np.tile([0.0, 1.0], 200)[:, None]
    history = history_of(second_day, returns, execution=(1 - second_day) * returns, steps_per_day=1)
    found = split_account(history).parts["active"].summed()
    assert found.estimate > 4 * found.standard_error
    assert found.sign == 0


def test_a_part_is_added_up_into_longer_steps():
    times = np.arange(6).astype("datetime64[D]")
    longer = Part.of(times, 2.0 ** np.arange(6), within=np.ones(6)).between(times[[0, 1, 4]])
    assert (longer.earned.tolist(), longer.drifts.tolist()) == ([2, 4 + 8 + 16], [[0, 0], [1, 3]])


@pytest.mark.skipif(not AI_TRADER.is_dir(), reason="AI-Trader's logs are not distributed with the project")
@pytest.mark.parametrize(
    ("log", "steps_per_day", "steps", "expected", "reach"),
    [
        ("us/MiniMax-M2", 6, 167, [10.0, 0.1, 0.1, 7.9, 1.9, 9.8], 14.3),
        ("cn_daily/gpt-5", 1, 29, [-5.0, 1.6, -0.2, -1.2, -5.3, -6.7], 7.8),
    ],
)
def test_ai_traders_accounts_split_as_an_independent_trial_found(
    monkeypatch, log, steps_per_day, steps, expected, reach
):
    monkeypatch.setattr(split_module, "YEARLY_DRIFT", 0)  # The trial's figures are without the guard.
    path = AI_TRADER / f"{log}.position.jsonl"
    opens = {}
    for record in map(json.loads, path.with_name("prices_merged.jsonl").read_text("utf-8").splitlines()):
        [bars] = (value for key, value in record.items() if key.startswith("Time Series"))
        opens[record["Meta Data"]["2. Symbol"]] = {time: float(bar["1. buy price"]) for time, bar in bars.items()}
    records = sorted(map(json.loads, path.read_text("utf-8").splitlines()), key=lambda one: (one["date"], one["id"]))
    books = pd.DataFrame({one["date"]: one["positions"] for one in records}).T.fillna(0)
    prices = (
        pd.DataFrame(opens).sort_index().ffill().loc[books.index[1] :].iloc[: steps + 1]
    )  # From the first decision.
    books = books.reindex(prices.index, method="ffill")
    worth = books.reindex(columns=prices.columns, fill_value=0) * prices
    weights = worth.div(worth.sum(axis=1) + books.CASH, axis=0).fillna(0).to_numpy()[:-1]
    returns = prices.pct_change().fillna(0).to_numpy()[1:]
    parts = split_account(history_of(weights, returns, steps_per_day=steps_per_day)).parts
    found = [parts[name].summed() for name in ("total", *SUMMANDS[:4], "active")]
    assert found[0].n == steps
    assert [one.estimate for one in found] == pytest.approx(expected, abs=0.06)
    assert found[-1].high - found[-1].estimate == pytest.approx(reach, abs=0.06)
