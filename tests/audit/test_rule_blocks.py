"""Built-in rules decide whole blocks of stock-days at once. They must write what stepping through them would."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import bars, by_cell, journal

import retail_audit as ra
from retail_audit.policies.catalogue import INTRADAY_RULES
from retail_audit.policies.intraday.rules import RulePolicy

DATA = "sim:dates=5,stocks=4,minutes=90"


def stepped(name):
    return lambda obs: RulePolicy(name).decide([None], [obs])[0].decision


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("retail_audit.audit.run.vectorised_rules._BLOCK_DECISIONS", 50)


@pytest.mark.parametrize("name", list(INTRADAY_RULES))
def test_each_rule_writes_the_records_of_a_stepped_one(tmp_path, name):
    settings = ra.RunSettings(stock_days=17, seed=3, repeat=2)
    fast = ra.generate(DATA, tmp_path / "fast", policy=name, settings=settings)
    assert by_cell(fast) == by_cell(ra.generate(DATA, tmp_path / "slow", policy=stepped(name), settings=settings))


def test_odd_symbols_flat_prices_and_coarse_bars_are_written_exactly(tmp_path):
    table = bars(symbols=('a"b\\', "茅台,\n", "FLAT"), every=5)
    table.loc[table.symbol == "FLAT", "close"] = 7.0
    panel = ra.build_panel(table)
    panel = replace(panel, prices=panel.prices * np.where(np.arange(78) % 7 == 3, 1 + 1e-9, 1))
    fast = ra.generate(panel, tmp_path / "fast", policy="momentum")
    assert by_cell(fast) == by_cell(ra.generate(panel, tmp_path / "slow", policy=stepped("momentum")))
    assert all(type(record["return"]) is float for record in journal(fast))
    assert ra.score(fast).decisions == 3 * 38


@pytest.mark.parametrize("policy", ["trend", stepped("trend")])
def test_a_panel_of_32_bit_prices_and_timestamps_runs_and_scores(tmp_path, policy):
    panel = ra.build_panel(DATA)
    own = replace(panel, prices=panel.prices.astype("f4"), dates=panel.dates.astype("datetime64[ns]"))
    found, expected = (
        ra.score(ra.generate(data, tmp_path / name, policy=policy)) for name, data in (("own", own), ("usual", panel))
    )
    assert found.ex_ante.estimate == pytest.approx(expected.ex_ante.estimate, abs=0.01)
    assert len(ra.export(tmp_path / "own")) == found.decisions


def test_a_run_torn_inside_a_block_resumes_to_the_same_records(tmp_path):
    run = ra.generate(DATA, tmp_path, policy="random")
    whole, path = by_cell(run), run / "decisions.jsonl"
    path.write_bytes(path.read_bytes()[:6000])
    assert by_cell(ra.generate(DATA, tmp_path, policy="random")) == whole
