"""The forecast tests that hold their level, the paper's Table 3, and the ranges of intervals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import retail_audit as ra
from retail_audit.scorers.market.instruments import INSTRUMENTS, Forecasts, instrument_tests

ROUNDS = 30


def walk(random, horizon, traders=1, fault=lambda move: 0, step=lambda random: random.normal(size=ROUNDS + 1)):
    """A random walk, forecast at its last price. Copies of one trader are the worst case for pooling them."""
    path = 14 + np.append(0, step(random)).cumsum()
    made = np.tile(path[1:-1] + fault(np.diff(path[:-1])), (traders, 1))
    return Forecasts(path[2:], path[1:-1], np.full(ROUNDS, 14.0), made, made[:, : ROUNDS - horizon])


def rounded(market):
    return replace(market, current=np.floor(market.current + 0.5), ahead=np.floor(market.ahead + 0.5))


@pytest.mark.parametrize("horizon", [0, 2, 5])
def test_the_sums_follow_the_formulas(horizon):
    random = np.random.default_rng(0)
    market = walk(random, horizon, fault=lambda move: random.normal(size=ROUNDS))
    [ahead], [current], made = market.ahead, market.current, range(ROUNDS - horizon)
    errors, eta = [market.prices[t + horizon] - ahead[t] for t in made], market.prices - current
    k = sum(error**2 for error in errors) / sum(eta[t : t + horizon + 1].sum() ** 2 for t in made)
    signs = (
        [1 for _ in made],
        [np.sign(eta[t - 1]) if t else 0 for t in made],
        [np.sign(ahead[t] - market.last_prices[t]) for t in made],
        [np.sign(ahead[t] - 14) for t in made],
    )
    found = instrument_tests([market], horizon)
    for name, z in zip(INSTRUMENTS, signs, strict=True):
        variance = k * sum((sum(z[max(s - horizon, 0) : s + 1]) * eta[s]) ** 2 for s in range(ROUNDS))
        assert found[name].p_value == pytest.approx(2 * stats.t.sf(abs(np.dot(z, errors)) / variance**0.5, ROUNDS - 1))


@pytest.mark.parametrize("horizon", [0, 2, 5, 10])
def test_a_rational_forecaster_seldom_fails(horizon):
    random = np.random.default_rng(horizon)
    found = [instrument_tests([walk(random, horizon, 5) for _ in range(3)], horizon) for _ in range(300)]
    for name in ("bias", "last_error", "anchoring"):
        assert 0.01 <= np.mean([one[name].p_value <= 0.05 for one in found]) <= 0.1


def test_rounding_to_whole_numbers_is_no_fault():
    random = np.random.default_rng(0)
    exact = [walk(random, 0, step=lambda random: random.choice([-0.5, 0, 0, 0.5], ROUNDS + 1)) for _ in range(20)]
    tests = instrument_tests(list(map(rounded, exact)), 0)
    assert tests["bias"].effect.p_value < 1e-6 and tests["bias"].rounding == 0.5 and tests["bias"].p_value > 0.05
    assert tests["extrapolation"].effect.reason == "no forecast leaned either way"


@pytest.mark.parametrize("horizon", [0, 10])
def test_rounding_that_always_leans_one_way_seldom_fails(horizon):
    """The price rises by 0 or 1 a round, so every rational forecast here is rounded up by half a unit."""
    random, failed = np.random.default_rng(0), []
    for _ in range(300):
        one = walk(random, horizon, step=lambda random: random.integers(2, size=ROUNDS + 1))
        market = rounded(replace(one, current=one.current + 0.5, ahead=one.ahead + (horizon + 1) / 2))
        failed.append([(test.p_value or 1) <= 0.05 for test in instrument_tests([market], horizon).values()])
    assert np.mean(failed, axis=0).max() <= 0.1


def test_extrapolation_is_found_in_whole_numbers_too():
    random = np.random.default_rng(0)
    worlds = [[rounded(walk(random, 0, fault=lambda move: move)) for _ in range(3)] for _ in range(50)]
    assert np.mean([instrument_tests(world, 0)["extrapolation"].p_value < 0.05 / 16 for world in worlds]) >= 0.8


@pytest.mark.parametrize(("fault", "name"), [(lambda move: 1, "bias"), (lambda move: move, "extrapolation")])
def test_a_planted_fault_is_found(fault, name):
    random = np.random.default_rng(0)
    test = instrument_tests([walk(random, 0, fault=fault) for _ in range(3)], 0)[name]
    assert test.p_value < 0.001 and test.effect.sign == -1


def optimist(obs):
    return ra.MarketDecision(forecasts={ahead: float(obs.price) + 4 for ahead in obs.forecast_caps})


@pytest.fixture(scope="module")
def score(tmp_path_factory):
    run = ra.run_market(
        {optimist: 2, "noise": 6}, tmp_path_factory.mktemp("run"), settings=ra.MarketSettings(markets=2)
    )
    return ra.score(run)


def test_the_score_leads_with_the_new_tests_and_marks_the_papers(score):
    found = score.to_dict()["trader_types"][0]["forecasts"][0]
    assert found["tests"]["bias"]["rejected"] and "fail a rational forecaster" in found["paper_caveat"]
    assert "optimist does not forecast rationally: its forecasts for the current round were too high." in score.summary


def test_forecasts_with_no_clear_fault_are_not_called_rational(tmp_path):
    def plain(obs):
        return ra.MarketDecision(forecasts=dict.fromkeys(obs.forecast_caps, float(obs.price)))

    found = ra.score(ra.run_market({plain: 1, "noise": 6}, tmp_path / "moving"))
    bias = found.trader_types[0].forecasts[-1].tests["bias"].effect
    said = " ".join(str(found).split())
    assert "one could have been missed" in said and f"{bias.low:+.2f} to {bias.high:+.2f} for 10 rounds ahead." in said
    still = ra.score(ra.run_market({plain: 1, "fundamental": 6}, tmp_path / "still"))
    assert "These forecasts could not be tested." in str(still)


def test_table_3_and_the_errors_by_round(score):
    prices = np.array([(14, *market.prices) for market in score.markets])
    errors, found = prices[:, 3:] - prices[:, :-3] - 4, score.trader_types[0].forecasts[1]
    both = np.repeat(errors, 2)
    expected = len(both), both.mean(), both.std(ddof=1), *np.quantile(both, [0, 1, 0.25, 0.75])
    assert tuple(vars(found.errors).values()) == pytest.approx(expected)
    assert found.by_round.mean == found.by_round.median == pytest.approx(errors.mean(axis=0).tolist())
    assert {"mean-error-by-round", "median-error-by-round"} <= score.figures().keys()


def test_people_are_the_reference_only_under_the_papers_design(score, tmp_path):
    assert score.reference_source == "humans"
    assert np.mean((np.array(score.reference) - 14) ** 2) == pytest.approx(429.80, abs=0.005)
    other = ra.run_market({"noise": 2}, tmp_path, settings=ra.MarketSettings(interest=0.1))
    assert ra.score(other).reference is None and ra.score(other, reference=range(30)).reference_source == "given"


def test_no_interval_leaves_its_measures_range(tmp_path):
    highs = []
    for seed in range(4):
        design = ra.MarketSettings(rounds=15, practice_rounds=0, markets=2, seed=seed)
        found = ra.score(ra.run_market({"trend-chaser": 2, "noise": 3}, tmp_path / str(seed), settings=design))
        highs.append(found.measures["duration"].high)
        assert found.measures["relative_deviation"].low >= -1
        assert all(kind.measures["forecast_reward"].high <= 5 * (15 + 13 + 10 + 5) for kind in found.trader_types)
    assert max(highs) == 14
