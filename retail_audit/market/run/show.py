"""`show` for a market run: what one trader was told, what it said, and what came of it."""

from collections.abc import Iterator
from dataclasses import dataclass

from retail_audit.core.errors import InputError
from retail_audit.core.files import FilePath
from retail_audit.core.market import FINAL, MAIN, PRACTICE, REFLECTION, MarketObservation, Outcome, PastRound, Turn
from retail_audit.core.model import Request
from retail_audit.core.text import count, one_line, printable
from retail_audit.market.engine.market import TRADING, Market
from retail_audit.market.record.markets import RecordedMarket, RecordedOrder, RecordedRound, RecordedTrader
from retail_audit.market.run.archive import Experiment, MarketRun
from retail_audit.policies.intraday.llm import explain_own_calls
from retail_audit.renderers.market_prompt import MARKET_PROMPT_VERSION, as_sent

_TITLES = {PRACTICE: "Practice {}", REFLECTION: "After practice", MAIN: "Round {}", FINAL: "At the end"}


@dataclass(frozen=True)
class Step:
    """A turn. `past` is what came of it: None for a reflection, and for a round that has not closed."""

    obs: MarketObservation
    turn: Turn
    past: PastRound | None

    @property
    def title(self) -> str:
        return _TITLES[self.obs.stage].format(self.obs.round)

    @property
    def notes(self) -> dict[str, str]:
        decision, first = self.turn.decision, "Thoughts" if self.obs.stage in TRADING else "Reflection"
        written = {first: decision.thoughts, "PLANS": decision.plans, "INSIGHTS": decision.insights}
        return {name: text for name, text in written.items() if text}


def steps_of(market: Market, trader: int) -> list[Step]:
    own = market.accounts[trader]
    closed = iter([*own.practice, *own.history])
    return [Step(obs, turn, next(closed, None) if obs.stage in TRADING else None) for obs, turn in own.past]


def recorded_steps(trader: RecordedTrader) -> list[tuple[str, RecordedRound]]:
    """A recorded trader's rounds, each with its stage."""
    return [*((PRACTICE, past) for past in trader.practice), *((MAIN, past) for past in trader.history)]


def order_text(order: Outcome | RecordedOrder) -> str:
    result = f"rejected, {order.rejected}" if order.rejected else f"filled {order.filled}"
    sent = f"{as_sent(order.side)} {as_sent(order.quantity)} at {as_sent(order.price)}"
    return sent if order.filled is None else f"{sent}: {result}"


def show(path: FilePath, *, market: int = 1, trader: int = 1, step: int | None = None, memos: bool = False) -> str:
    """Every turn of one trader. A model's prompt is rebuilt for the round `step`, or else for its first turn."""
    run, begun = MarketRun.open(path), 0
    markets: Iterator[Market | RecordedMarket] = run.recorded_markets() if run.experiment.record else run.markets()
    for found in markets:
        if (begun := found.number) == market:
            break
    else:
        raise InputError(f"--market is {market}, and {run.folder.path} has begun {count(begun, 'market')}.")
    seats = len(found.traders if isinstance(found, RecordedMarket) else found.accounts)
    if trader not in range(1, seats + 1):
        raise InputError(f"--trader is {trader}. Give a number from 1 to {seats}.")
    if isinstance(found, RecordedMarket):
        own = found.traders[trader - 1]
        name = f"{one_line(own.type)}, recorded as {one_line(own.name)} in {one_line(found.name)}"
        parts = [
            "\n".join([f"== {_TITLES[stage].format(past.round)} ==", *_outcome_lines(past)])
            for stage, past in recorded_steps(own)
            if step is None or (stage, past.round) == (MAIN, step)
        ]
    else:
        name = run.experiment.seats[trader - 1].name
        steps = [
            one for one in steps_of(found, trader) if step is None or (one.obs.stage, one.obs.round) == (MAIN, step)
        ]
        parts = ["\n".join(_lines(one, run.experiment, with_prompt=one is steps[0], memos=memos)) for one in steps]
    if not parts:
        which = "no decision" if step is None else f"no round {step}"
        raise InputError(f"Trader {trader} of market {market} has {which} in the archive. Choose another.")
    return printable("\n\n".join([f"Market {market}, trader {trader} of {seats}: {name}", *parts]))


def _lines(step: Step, experiment: Experiment, with_prompt: bool, memos: bool) -> Iterator[str]:
    call, past = None if memos else step.turn.call, step.past
    yield f"== {step.title} =="
    if not memos:
        yield from explain_own_calls(step.turn.calls)
    if call and with_prompt:
        yield from ("-- prompt --", prompt_of(step, experiment))
    if call:
        yield from ("-- reply --", str(call.get("text") or ""), "-- result --")
    else:
        yield from (f"{name}: {text}" for name, text in step.notes.items())
    if step.turn.decision.failure:
        yield f"Failed: {step.turn.decision.failure}"
    if past:
        yield from _outcome_lines(past)
    else:
        yield "The round has not closed." if step.obs.stage in TRADING else "Nothing is traded here."


def _outcome_lines(past: PastRound | RecordedRound) -> Iterator[str]:
    """What a round came to. Whatever a record lacks is left unsaid."""
    yield from map(order_text, past.orders)
    if past.forecasts:
        yield "Forecasts: " + ", ".join(f"{p:g} for round {past.round + h}" for h, p in past.forecasts.items())
    volume = "" if past.volume is None else f", volume {past.volume}"
    dividend = "" if past.dividend is None else f", dividend {float(past.dividend):g}"
    cash = "" if past.cash is None else f"{float(past.cash):,.2f} cash and "
    held = "" if past.shares is None else f" It then held {cash}{count(past.shares, 'share')}."
    yield f"Price {float(past.price):,g}{volume}{dividend}.{held}"


def prompt_of(step: Step, experiment: Experiment) -> str:
    if experiment.prompt_version not in range(1, MARKET_PROMPT_VERSION + 1):
        return "[This release does not have the run's prompt. Upgrade retail-audit.]"
    messages = experiment.prompt.messages(step.obs)
    same = step.turn.call and step.turn.call.get("prompt_hash") == Request(messages).prompt_hash()
    return messages[0].text + ("" if same else "\n[The rebuilt prompt differs from the one that was sent.]")
