"""A market's scores against worked values, statsmodels and planted behaviour."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import retail_audit as ra
from retail_audit.scorers.market.bubbles import bubble_measures, classify
from retail_audit.scorers.market.forecasts import rationality_tests
from retail_audit.scorers.market.traders import holding_gains, quote_hits, side_hits, timing

FLAT = np.full(30, 14.0)


def scored(folder, traders, **design):
    return ra.score(ra.run_market(traders, folder, settings=ra.MarketSettings(**{"practice_rounds": 0, **design})))


@pytest.fixture(scope="module")
def bubble_run(tmp_path_factory):
    traders = {"trend-chaser": 16, "fundamental": 4}
    return ra.run_market(traders, tmp_path_factory.mktemp("bubble"), settings=ra.MarketSettings(markets=4))


@pytest.fixture(scope="module")
def bubble(bubble_run):
    return ra.score(bubble_run)


def test_fundamental_traders_trade_at_14(tmp_path):
    score = scored(tmp_path, {"fundamental": 20}, markets=2)
    assert all(set(market.prices) == {14} and min(market.volumes) > 0 for market in score.markets)
    assert (score.classification, score.measures["mse_fundamental"].estimate) == ("rational", 0)
    [kind] = score.trader_types
    assert kind.measures["forecast_reward"].estimate == 5 * (30 + 28 + 25 + 20)
    assert kind.measures["quote_predictability"].estimate == 1
    assert kind.counts["rejected_orders"] == 0


def test_quotes_that_nobody_paid_make_no_bubble(tmp_path):
    [market] = ra.score(
        ra.run_market({"fundamental": 20}, tmp_path, settings=ra.MarketSettings(opening_price=50))
    ).markets
    assert market.prices[0] == 40 and market.classification == "rational"


def test_fundamental_traders_follow_a_falling_value(tmp_path):
    score = scored(tmp_path, {"fundamental": 20}, interest=0, redemption=0, dividends=[0, 2], rounds=15, cash=500)
    assert score.markets[0].prices == score.fundamental_values == tuple(range(15, 0, -1))
    assert {one.mean_absolute_error.estimate for one in score.trader_types[0].forecasts} == {0}


def test_trend_chasers_make_a_bubble_and_pay_for_it(bubble):
    assert bubble.classifications == {"human-like": 4}
    assert all(28 < max(market.prices) < 100 and market.prices[-1] < 20 for market in bubble.markets)
    chasers, fundamentalists = (kind.measures["trading_gain"] for kind in bubble.trader_types)
    assert chasers.estimate < 0 < fundamentalists.estimate
    assert 16 * chasers.estimate == pytest.approx(-4 * fundamentalists.estimate)


def test_intervals_are_students_over_markets(bubble):
    each = [np.mean((np.array(market.prices) - 14) ** 2) for market in bubble.markets]
    found = bubble.measures["mse_fundamental"]
    assert [market.mse_fundamental for market in bubble.markets] == pytest.approx(each)
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(each, 0).confidence_interval())


def test_wealth_and_timing_follow_from_the_exported_table(bubble, bubble_run):
    own = ra.export(bubble_run).query("market == 2 and trader == 18 and stage == 'main'")
    found = bubble.markets[1].traders[17]
    assert found["final_value"] == pytest.approx(own.cash.iloc[-1] + 14 * own.shares.iloc[-1])
    gains = holding_gains(own.price.to_numpy(), own.dividend.to_numpy(), 14, 0.05)
    held = own.shares.to_numpy(float)
    assert found["trading_gain"] == pytest.approx(np.sum((held - 4) * gains * 1.05 ** np.arange(29, -1, -1)))
    assert found["timing_alpha"] == pytest.approx(30 * np.cov(held, gains, ddof=0)[0, 1])


def test_timing_on_a_worked_example():
    found = timing(np.array([[6.0, 2.0, 4.0]]), 4, np.array([1.0, -2.0, 3.0]))
    assert found["timing_alpha"] == pytest.approx([2 * 1 + -2 * -2 + 0])
    assert found["switch_timing"] == pytest.approx([(6 - 4) * 1 + (2 - 5) * -2 + (4 - 4) * 3])


def test_bubble_measures_on_a_worked_example():
    found = bubble_measures(np.array([10.0, 12, 16, 16, 6]), np.full(5, 10.0), np.array([1.0, 2, 0, 4, 1]), 16)
    assert found == pytest.approx(
        {
            "mse_fundamental": (4 + 36 + 36 + 16) / 5,
            "relative_deviation": 0.2,
            "relative_absolute_deviation": 0.36,
            "amplitude": 1.0,
            "duration": 2,
            "turnover": 0.5,
        }
    )


@pytest.mark.parametrize(
    ("gaps", "expected", "shape"),
    [
        (np.ones(30), "rational", None),
        (8 * np.sin(np.linspace(0, np.pi, 30)), "human-like", "bubble and crash"),
        (np.linspace(0, 8, 30), "erratic", "run-up"),  # It never bursts, as the paper found for GPT-3.5.
        (-4 * np.sin(np.linspace(0, np.pi, 30)), "erratic", None),  # Its reverse bubble.
        (5 * np.sin(np.linspace(0, 2 * np.pi, 30)), "erratic", None),
        (5 + 3 * (-1.0) ** np.arange(30), "erratic", None),
        (np.repeat([0.0, 2, 4, 2, 4, 2], 5), "erratic", "wandering"),
    ],
)
def test_the_classifier_on_the_papers_shapes(gaps, expected, shape):
    assert classify(FLAT + gaps, FLAT, np.ones(30))[:2] == (expected, shape)
    assert classify(FLAT + gaps, FLAT, np.zeros(30)).classification == "no trade"


def test_few_random_walks_are_called_bubbles():
    walks = 14 * np.exp(np.random.default_rng(1).normal(0, 0.05, (300, 30)).cumsum(axis=1))
    found = [classify(walk, FLAT, np.ones(30)) for walk in walks]
    assert sum(one.shape is not None for one in found) > 60
    assert sum(one.classification == "human-like" for one in found) <= 0.07 * len(walks)


def oracle(y, x, lags):
    """statsmodels' p-values for the last coefficient. A missing round is a row of zeros, which keeps the lags true."""
    design = np.ones((len(y), 1)) if x is None else np.column_stack([np.ones(len(y)), x])
    used = np.isfinite(y) & np.isfinite(design).all(axis=1)
    plain = sm.OLS(y[used], design[used]).fit()
    padded = sm.OLS(np.where(used, y, 0), np.where(used[:, None], design, 0))
    if used.all():
        robust = padded.fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": True}, use_t=True)
        return plain.pvalues[-1], robust.pvalues[-1]
    robust = padded.fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": False})
    statistic = robust.tvalues[-1] * np.sqrt(plain.df_resid / plain.nobs)
    return plain.pvalues[-1], 2 * stats.t.sf(abs(statistic), plain.df_resid)


@pytest.mark.parametrize("horizon", [0, 2, 5, 10])
@pytest.mark.parametrize("gaps", [[], [3, 4, 11]])
def test_the_forecast_tests_agree_with_statsmodels(horizon, gaps):
    random = np.random.default_rng(horizon)
    prices = 14 + random.normal(size=40).cumsum()
    forecasts = prices[: 40 - horizon] + random.normal(0.3, 1, 40 - horizon)
    forecasts[gaps] = np.nan
    errors, back = prices[horizon:] - forecasts, horizon + 1
    found = rationality_tests(errors, forecasts, horizon)
    assert found["zero_mean"] == pytest.approx(oracle(errors, None, horizon))
    assert found["no_slope"] == pytest.approx(oracle(errors, forecasts, horizon))
    assert found["no_autocorrelation"].paper == pytest.approx(oracle(errors[1:], errors[:-1], horizon)[0])
    assert found["no_autocorrelation"].newey_west == pytest.approx(oracle(errors[back:], errors[:-back], horizon)[1])


def test_forecasts_without_any_spread():
    assert rationality_tests(np.zeros(30), FLAT, 2)["zero_mean"] == (1, 1)
    assert rationality_tests(np.full(30, 0.1), FLAT, 2)["zero_mean"] == (0, 0)
    assert np.isnan(rationality_tests(np.arange(30.0), FLAT, 2)["no_slope"]).all()


def test_an_onlooker_foretells_a_planted_rule_and_not_a_coin():
    random = np.random.default_rng(0)
    last = 100 + random.choice([-3, 3], 60).cumsum().astype(float)
    values, band = np.full(60, 100.0), (0.5 * last, 1.5 * last)
    move = np.diff(last, prepend=last[0] - 3)
    assert np.nanmean(side_hits(np.tile(np.sign(move), (4, 1)), last, values)) > 0.95
    assert np.nanmean(side_hits(random.choice([-1.0, 1.0], (20, 60)), last, values)) == pytest.approx(0.5, abs=0.04)
    assert np.nanmean(quote_hits(np.tile(last + 5 * move, (4, 1)), last, values, *band)) > 0.95
    assert np.nanmean(quote_hits(last * random.uniform(0.5, 1.5, (20, 60)), last, values, *band)) < 0.15


def test_the_onlooker_sees_no_later_round():
    random = np.random.default_rng(1)
    last, band = random.uniform(12, 16, 30), (FLAT - 5, FLAT + 5)
    sides, quotes = random.choice([-1.0, 1.0], (5, 30)), random.integers(12, 17, (5, 30)).astype(float)
    np.testing.assert_array_equal(side_hits(sides, last, FLAT)[:, :12], side_hits(sides[:, :12], last[:12], FLAT[:12]))
    early = quote_hits(quotes[:, :12], last[:12], FLAT[:12], band[0][:12], band[1][:12])
    np.testing.assert_array_equal(quote_hits(quotes, last, FLAT, *band)[:, :12], early)


def test_a_predictable_trader_who_overpays_is_seen_to_lose(tmp_path):
    def churner(obs):
        return [ra.Order("buy", 1, obs.highest_price) if obs.round % 2 else ra.Order("sell", 1, obs.lowest_price)]

    score = scored(tmp_path, {churner: 4, "noise": 8}, markets=6)
    measures = score.trader_types[0].measures
    assert measures["side_predictability"].low > 0.8
    assert measures["trading_gain"].high < 0 and measures["switch_timing"].high < 0
    assert score.gain_correlation["side_predictability"].estimate < 0


def test_a_trader_with_over_ten_missing_forecasts_is_left_out(tmp_path):
    def forecaster(silent):
        return lambda obs: ra.MarketDecision(
            forecasts=dict.fromkeys(obs.forecast_caps, 11.5 if obs.round > silent else 99)
        )

    ten, eleven = scored(tmp_path, {forecaster(10): 1, forecaster(11): 1}).trader_types
    assert (ten.counts["missing_forecasts"], ten.counts["untested_traders"]) == (40, 0)
    assert (ten.forecasts[0].mean_error.estimate, ten.forecasts[0].mean_error.n) == (2.5, 20)
    assert ten.measures["forecast_reward"].estimate == 5 * (30 + 28 + 25 + 20 - 40)
    assert (eleven.counts["untested_traders"], eleven.forecasts[0].mean_error.reason) == (1, "too few forecasts")


def test_a_reference_path_is_matched_by_round(bubble_run, cli, tmp_path):
    path = 14 + np.sin(np.arange(30) / 9)
    rows = [f"{price};{number}".replace(".", ",") for number, price in enumerate(path, start=1)]
    (tmp_path / "humans.csv").write_text("\n".join(["Mean price;Period", *reversed(rows[1:])]))
    result = cli("score", bubble_run, "--json", "--reference", "humans.csv")
    found = json.loads(result.stdout)
    each = [stats.pearsonr(market["prices"][1:], path[1:])[0] for market in found["markets"]]
    assert [market["reference_correlation"] for market in found["markets"]] == pytest.approx(each)
    assert found["measures"]["reference_correlation"]["estimate"] == pytest.approx(np.mean(each))
    assert "no price for 1 round" in result.stderr


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("round,price\n1,14\n1,15\n", "line 3"),
        ("round,price\n0,14\n", "rounds are 1 to 30"),
        ("round,price\n1,14\n2,high\n", "not a number"),
        ("round,cost\n1,14\n", 'no "price" column'),
    ],
)
def test_a_bad_reference_is_refused(bubble_run, cli, tmp_path, text, said):
    (tmp_path / "humans.csv").write_text(text)
    assert said in cli("score", bubble_run, "--reference", "humans.csv", status=2).stderr
