"""A setting's check, documentation, studies and place in the archive all follow from its field."""

import inspect
import json
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

import retail_audit as ra
from retail_audit.core.settings.fields import archived_fields, declaration, refuse_inapplicable, setting

RELEASE = json.loads((Path(__file__).parents[1] / "fixtures/release-1/names.json").read_text())
RECORDS = [name for name in RELEASE if name.endswith("Settings")]


def make(record, **given):
    return record(**({"name": "hf:any"} if issubclass(record, ra.ModelSettings) else {}), **given)


@pytest.mark.parametrize("name", RECORDS)
def test_a_new_field_is_archived_only_once_it_is_changed(name):
    @dataclass(frozen=True, kw_only=True)
    class Later(getattr(ra, name)):
        novelty: int = setting(3, help="Something new.")

    released = {field: asdict(make(Later))[field] for field, *_ in RELEASE[name]["parameters"]}
    assert list(archived_fields(make(Later)).items()) == list(released.items())
    assert archived_fields(make(Later, novelty=0)) == {**released, "novelty": 0}


@pytest.mark.parametrize("name", RECORDS)
def test_every_field_has_help_which_the_docstring_shows(name):
    record = getattr(ra, name)
    shown = " ".join(word for kind in record.__mro__ for word in inspect.getdoc(kind).split())
    for field in fields(record):
        if field.name != "name":
            assert declaration(field).help.endswith(".")
            assert f"{field.name}: {declaration(field).help}" in shown
            assert getattr(record, field.name) == field.default


def test_values_are_stored_in_plain_form():
    run = ra.RunSettings(horizon=np.int64(5), after=datetime(2024, 3, 1, 12))
    assert (repr(run.horizon), run.after) == ("5", "2024-03-01")
    market = ra.MarketSettings(cash=7, dividends=[1, np.float32(2)], options={})
    assert repr((market.cash, market.dividends, market.options)) == "(7.0, (1.0, 2.0), None)"
    backtest = ra.BacktestSettings(symbols=" B,A,B", window="2 Years")
    assert (backtest.symbols, backtest.window, backtest.selector) == (("B", "A"), "2y", "fixed")


@pytest.mark.parametrize(
    ("record", "given", "message"),
    [
        (ra.RunSettings, {"horizon": None}, "horizon is None. Give a whole number, 1 or more."),
        (ra.RunSettings, {"stock_days": True}, "stock-days is True. Give a whole number"),
        (ra.RunSettings, {"state": "ledgr"}, 'Did you mean "ledger"'),
        (ra.RunSettings, {"placebo": "no"}, "Give true or false"),
        (ra.ModelSettings, {"template": 3}, "template is 3. Give a file's path."),
        (ra.ModelSettings, {"revision": 3}, "revision is 3. Give text."),
        (ra.ModelSettings, {"dtype": "int8"}, "Choose from: float32, bfloat16, float16."),
        (ra.ModelSettings, {"options": [1]}, "must be a JSON object"),
        (ra.MarketSettings, {"horizons": "0,2"}, "Give a list of one or more numbers."),
        (ra.MarketSettings, {"dividends": [1, -1]}, "dividends is -1. Give a number from 0"),
        (ra.ChannelSettings, {"tokens": False}, "tokens is False. Give a whole number"),
        (ra.BacktestSettings, {"history": None}, "history is None. Give years, months or days"),
    ],
)
def test_a_bad_value_is_refused(record, given, message):
    with pytest.raises(ra.InputError, match=message):
        make(record, **given)


@pytest.mark.parametrize(
    ("record", "given", "study", "flag"),
    [
        (ra.ModelSettings, {"chart_minutes": 30}, "backtest", "--chart-minutes"),
        (ra.ScoreSettings, {"cost_bps": 0}, "market", "--cost-bps"),
        (ra.BarSettings, {"min_coverage": 0.5}, "backtest", "--min-coverage"),
        (ra.BackendSettings, {"allow_failures": True}, "market", "--allow-failures"),
    ],
)
def test_another_studys_setting_is_refused_unless_left_alone(record, given, study, flag):
    refuse_inapplicable(make(record), study)
    refuse_inapplicable(make(record, **given), "intraday")
    with pytest.raises(
        ra.InputError, match=f"{flag} is only for the intraday audit.* not for a {study}.* Leave it out"
    ):
        refuse_inapplicable(make(record, **given), study)
