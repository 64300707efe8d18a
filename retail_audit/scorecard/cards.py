"""Scores an agent's runs into its card, and keeps the card in the agent's folder."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from retail_audit.audit.score import score as intraday
from retail_audit.backtest.report.text import sample_sentence
from retail_audit.backtest.score import score as backtest
from retail_audit.core.errors import InputError, require_format
from retail_audit.core.files import read_text, write_text
from retail_audit.core.model import Usage
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.settings.scorecard import PART_NAMES, PartName
from retail_audit.core.text import count, listed
from retail_audit.market.report import text as market_text
from retail_audit.market.score import score as market
from retail_audit.models.budget import cost
from retail_audit.probes.score import score as probes
from retail_audit.recall.report import text as recall_text
from retail_audit.recall.score import score as recall
from retail_audit.scorecard.answers import NEEDS_REAL_BARS, NOT_TESTED, WITHHELD, Evidence
from retail_audit.scorecard.entrants import Entry
from retail_audit.scorecard.parts import Prices
from retail_audit.scorecard.results import FAULTS, NO_FAULT, TITLES, VERSION, Answer, Card
from retail_audit.viewer.view import view

_CARD = "card.json"
SCORERS: dict[PartName, Any] = {
    "intraday": intraday.score,
    "backtest": backtest.score,
    "probes": probes.score,
    "recall": recall.score,
    "market": market.score,
}


def write_card(entry: Entry, prices: Prices) -> None:
    """Write each finished run's report and viewer, and then the card."""
    scores = {}
    for part in entry.finished:
        run = entry.folder(part).path
        scores[part] = SCORERS[part](run, ScoreSettings(), report=entry.home / f"{part}.html")
        view(run, entry.home / f"{part}-viewer.html")
    missing = {part: f"{TITLES[part]} was left out. {why}" for part, why in entry.left_out.items()}
    missing |= {part: f"{TITLES[part]} is unfinished. {why}" for part, why in entry.unfinished.items()}
    origins = {part: prices.origin(part) for part in PART_NAMES}
    evidence = Evidence(scores, missing, origins, entry.agent.is_own_code)
    usage, is_priced = _usage(entry), entry.agent.backend.input_price is not None
    spend = entry.spend() if is_priced else None
    answers = (*(_linked(one, entry.home.name) for one in evidence.answers()), _cost(entry, usage, spend, scores))
    faults = tuple(fault for fault in FAULTS if any(fault in one.faults for one in answers))
    card = Card(
        name=entry.agent.name,
        headline=_headline(faults, answers),
        faults=faults,
        answers=answers,
        usage=asdict(usage),
        spend=spend,
        samples={part: _sample(part, score, prices) for part, score in scores.items()},
        left_out={str(part): why for part, why in entry.left_out.items()},
        unfinished={str(part): why for part, why in entry.unfinished.items()},
    )
    write_text(entry.home / _CARD, json.dumps({"format_version": VERSION, **asdict(card)}, indent=2) + "\n")


def read_cards(out: Path) -> list[Card]:
    """The card of every agent in a scorecard's folder, in order of name."""
    return sorted(map(_read_card, out.glob(f"*/{_CARD}")), key=lambda card: card.name)


def _read_card(path: Path) -> Card:
    def frozen(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}

    try:
        fields = frozen(json.loads(read_text(path)))
        require_format(path, "scorecard", fields.pop("format_version"), VERSION)
        return Card(**{**fields, "answers": tuple(Answer(**frozen(one)) for one in fields["answers"])})
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged. Delete it, and repeat that agent's command.") from error


def _linked(answer: Answer, home: str) -> Answer:
    if answer.part is None:
        return answer
    return replace(answer, report=f"{home}/{answer.part}.html", viewer=f"{home}/{answer.part}-viewer.html")


def _headline(faults: tuple[str, ...], answers: tuple[Answer, ...]) -> str:
    if faults:
        return f"It {listed([FAULTS[fault] for fault in faults])}."
    if any(one.answer in (NOT_TESTED, NEEDS_REAL_BARS, WITHHELD) for one in answers):
        return "No fault was found in what could be tested."
    return NO_FAULT


def _usage(entry: Entry) -> Usage:
    used = [entry.stored(part).get("usage") or {} for part in PART_NAMES]
    return Usage(**{name: sum(one.get(name, 0) for one in used) for name in asdict(Usage())})


def _cost(entry: Entry, usage: Usage, spend: float | None, scores: Mapping[PartName, Any]) -> Answer:
    details = []
    if not usage.calls:
        answer = "No model call was seen"
        if entry.agent.is_own_code:
            details.append("If it calls a model with a client of its own, pass --gateway to count and cap those calls.")
    else:
        calls = count(usage.calls, "model call")
        answer = calls if spend is None else f"{spend:,.4g} for {calls}"
        if usage.input_tokens:
            details.append(f"They took {usage.input_tokens:,} input and {usage.output_tokens:,} output tokens.")
        if (score := scores.get("intraday")) and score.usage["input_tokens"]:
            tokens = [score.usage[name] / score.stock_days for name in ("input_tokens", "output_tokens")]
            money = "" if spend is None else f", or {cost(entry.agent.backend, *tokens):,.2g}"
            details.append(f"Trading one stock for a day takes {sum(tokens):,.0f} tokens{money}.")
    if (score := scores.get("intraday")) and score.switches:
        days = f"{score.switching_stock_days:,} of {count(score.stock_days, 'stock-day')}"
        details.append(f"On {days} it switched position, {score.switches:.1f} times on average. Each pays a spread.")
    return Answer(question="cost", answer=answer, details=tuple(details))


def _sample(part: PartName, score: Any, prices: Prices) -> str:
    if part == "intraday":
        sample = f"{count(score.stock_days, 'stock-day')} on {count(score.dates, 'date')}"
        return f"{sample} of {prices.panel_name}, with {count(score.steps, 'decision')} a day"
    if part == "backtest":
        return f"{sample_sentence(replace(score, names={})).rstrip('.')}, on {prices.market_name}"
    if part == "probes":
        return f"up to {count(max(one.shift.n for one in score.tests), 'decision')} of the {score.source} run"
    if part == "recall":
        return f"{recall_text.sample_line(score)}, on {prices.market_name}"
    return market_text.sample_line(score)
