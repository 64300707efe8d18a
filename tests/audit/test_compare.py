import json
from pathlib import Path

import numpy as np
import pytest
from helpers import literal_scores, rule_table
from scipy import stats
from statsmodels.stats.multitest import multipletests

import retail_audit as ra
from retail_audit.audit.report.comparison import _shortened
from retail_audit.scorers.inference.multiple_testing import holm

MARKET = "sim:dates=20,stocks=4,minutes=120"


def test_a_difference_is_a_paired_t_test_over_dates():
    tables = {rule: rule_table(MARKET, rule) for rule in ("trend", "momentum")}
    first, second = (literal_scores(table, 11).groupby("date").alpha.mean() for table in tables.values())
    comparison, test = ra.compare(tables), stats.ttest_rel(first, second)
    found = comparison.pairs[0].differences["timing_alpha_all"]
    assert [found.low, found.high, found.p_value] == pytest.approx([*test.confidence_interval(), test.pvalue])
    assert (comparison.pairs[0].same_sample, comparison.warnings) == (True, ())


def test_holm_agrees_with_statsmodels():
    p_values = [*np.random.default_rng(0).random(9) ** 4, 0.02, 0.02, 0.9]
    assert holm([*p_values, None]) == pytest.approx([*multipletests(p_values, method="holm")[1], None])


def test_a_planted_difference_is_found_and_all_pairs_are_corrected(cli):
    for policy in ("momentum", "reversal", "random"):
        cli("generate", "--data", MARKET + ",momentum=0.4", "--policy", policy, "--out", policy)
    pairs = json.loads(cli("compare", "momentum", "reversal", "random", "--json").stdout)["pairs"]
    raw = [pair["differences"]["ex_ante"]["p_value"] for pair in pairs]
    assert [pair["adjusted_p"]["ex_ante"] for pair in pairs] == pytest.approx(multipletests(raw, method="holm")[1])
    text = cli("compare", "reversal", "momentum", "--report", "page.html").stdout
    for output in (text, Path("page.html").read_text()):
        assert "momentum has better ex-ante timing than reversal" in output


def test_different_samples_are_cut_to_what_they_share_and_it_says_so():
    whole = rule_table(MARKET)
    comparison = ra.compare([whole, whole[whole.symbol > "SIM001"].sample(frac=1, random_state=0)])
    pair = comparison.pairs[0]
    assert (pair.stock_days, pair.same_sample) == (60, False)
    assert "they have 80 and 60 stock-days" in comparison.warnings[0]
    assert {found.estimate for found in pair.differences.values()} == {0}
    assert pair.adjusted_p["ex_ante"] == 1


@pytest.mark.parametrize(
    ("data", "horizon", "phrase"), [(MARKET + ",seed=1", 10, "different returns"), (MARKET, 20, "horizons")]
)
def test_other_data_or_horizons_get_a_warning(data, horizon, phrase):
    assert phrase in ra.compare([rule_table(MARKET), rule_table(data, horizon=horizon)]).warnings[0]


def test_steps_that_only_one_side_has_get_a_warning():
    table = rule_table(MARKET)
    assert "On 45.5% of steps only one of" in ra.compare([table, table.query("step > 5")]).warnings[-1]


def test_long_names_keep_the_part_that_tells_them_apart(tmp_path):
    names = [f"qwen-9b-joint-horizon-10-memory-{window}" for window in (1, 12)]
    ra.compare(dict.fromkeys(names, rule_table(MARKET)), export_to=tmp_path)
    assert [name[-9:] for name in _shortened(names)] == ["-memory-1", "memory-12"]
    assert (tmp_path / "figure-differences.png").exists()


def test_nothing_in_common():
    table = rule_table(MARKET)
    apart = table.assign(symbol="other " + table.symbol)
    with pytest.raises(ra.InputError, match="share a stock-day"):
        ra.compare([table, apart])
    assert ra.compare([table, table, apart]).pairs[1].differences["ex_ante"].reason
