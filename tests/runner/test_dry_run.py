"""A dry run of a backtest or a market, against what the real run then sends."""

import json
from pathlib import Path

import pandas as pd
import pytest
from helpers import ScriptedModel
from published_helpers import DAYS, FIRST, Scripted, stock

import retail_audit as ra
from retail_audit.models.budget import fewest_tokens, most_tokens

PRICED = ra.BackendSettings(input_price=2, output_price=10)


def assert_brackets(found, requests):
    assert found.first_prompt in {request.messages[0].text for request in requests}
    assert 0.95 * found.input_tokens[0] <= sum(map(fewest_tokens, requests))
    assert sum(map(most_tokens, requests)) <= found.input_tokens[1]
    assert found.output_tokens[1] >= sum(request.max_tokens for request in requests)
    assert found.cost == pytest.approx(
        [(2 * i + 10 * o) / 1e6 for i, o in zip(found.input_tokens, found.output_tokens, strict=True)], rel=1e-3
    )


@pytest.mark.parametrize("policy", ["llm", "finmem", "finhear"])
def test_a_backtest(monkeypatch, tmp_path, policy):
    model = (
        ScriptedModel(lambda request: "ACTION: 1").install(monkeypatch) if policy == "llm" else Scripted(monkeypatch)
    )
    settings = ra.BacktestSettings(start=DAYS[FIRST], end=DAYS[FIRST + 50], symbols=["AAA"])
    given = {"policy": [policy, "buy-and-hold"], "model": "openai:any", "settings": settings, "backend": PRICED}
    if policy == "finmem":
        given["args"] = {"training": 10}
    found = ra.dry_run_backtest(stock(), **given)
    assert not model.requests
    assert found.decisions == len(ra.export(ra.run_backtest(stock(), tmp_path / "run", **given))) == 100
    least = 0.8 * found.calls if policy == "finhear" else found.calls  # It reviews only its wrong forecasts.
    assert least <= len(model.requests) <= found.calls
    assert_brackets(found, model.requests)


def test_a_backtest_whose_news_starts_late(monkeypatch, tmp_path):
    model = ScriptedModel(lambda request: "ACTION: 1").install(monkeypatch)
    stories = [("AAA", day, f"Story {n} of {day}. " + "The firm grew. " * 20) for day in DAYS[70:] for n in range(4)]
    given = {
        "model": "openai:any",
        "backend": PRICED,
        "documents": pd.DataFrame(stories, columns=["symbol", "date", "text"]),
    }
    given["settings"] = ra.BacktestSettings(start=DAYS[FIRST], end=DAYS[-1], symbols=["AAA"])
    ra.run_backtest(stock(), tmp_path / "run", **given)
    assert_brackets(ra.dry_run_backtest(stock(), **given), model.requests)


def test_a_market(monkeypatch, tmp_path):
    reply = {"orders": [{"side": "buy", "quantity": 1, "price": 14}], "plans": "Buy low.", "reflection": "Buy lower."}
    reply["forecasts"] = {"price_this_round": 14}
    model = ScriptedModel(lambda request: json.dumps(reply)).install(monkeypatch)
    traders, given = (
        {"openai:any": 3, "noise": 2},
        {"settings": ra.MarketSettings(rounds=6, markets=2), "backend": PRICED},
    )
    found = ra.dry_run_market(traders, **given)
    assert not model.requests
    assert found.decisions == len(ra.export(ra.run_market(traders, tmp_path / "run", **given)))
    assert found.calls == len(model.requests)
    assert_brackets(found, model.requests)


def test_the_commands_write_nothing_and_need_no_out_key_or_agent(cli):
    Path("study.toml").write_text('study = "backtest"\ndata = "sim:years=6,stocks=2"\nmodel = "openai:any"\n')
    for command in (
        "backtest --data sim:years=6,stocks=2 --model openai:any",
        "market --traders openai:any=2 http://127.0.0.1:9/never-called=2 --rounds 3",
        "study study.toml",
    ):
        printed = cli(*command.split(), "--dry-run").stdout
        assert "The first prompt:" in printed and "give --input-price" in printed
    assert [path.name for path in Path().iterdir()] == ["study.toml"]
