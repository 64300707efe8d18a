"""Lays out a market run twice: each market with every round's orders, and each trader with its own turns."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from retail_audit.core.errors import InputError
from retail_audit.core.market import MAIN, PastRound, net_bought
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import count, one_line, quoted
from retail_audit.market.engine.market import TRADING
from retail_audit.market.record.markets import RecordedRound
from retail_audit.market.run.archive import Experiment, MarketRun
from retail_audit.market.run.show import Step, order_text, prompt_of, recorded_steps, steps_of
from retail_audit.market.score.results import MarketResult
from retail_audit.market.score.score import score
from retail_audit.policies.intraday.llm import explain_own_calls
from retail_audit.reports.tables import PERCENT, Unit
from retail_audit.viewer.content import (
    FAILURES,
    PRICE,
    Column,
    Episodes,
    Grid,
    Moment,
    Plot,
    Reading,
    Said,
    Shelf,
    Story,
    said_in,
    ticks_of,
)

Round = PastRound | RecordedRound
_SIGNED_PERCENT, _CASH = Unit("fraction", "%", 100), Unit("cash", decimals=2)
_MARKET = Column("market", "Market")
_MARKETS = Shelf(
    "market",
    (
        _MARKET,
        Column("group", "Traders", "choice"),
        Column("pattern", "Pattern", "choice"),
        Column(
            "deviation", "Deviation", unit=_SIGNED_PERCENT, help="The mean price's distance from fundamental value."
        ),
        Column("turnover", "Turnover", unit=PERCENT, help="The shares traded, out of all that exist."),
        FAILURES,
    ),
    "deviation",
    "Step",
)
_TRADERS = Shelf(
    "trader",
    (
        _MARKET,
        Column("trader", "Trader"),
        Column("type", "Type", "choice"),
        Column("gain", "Gain", unit=_CASH, help="Its final value, less that of a trader who never trades."),
        Column("trades", "Trades", help="The rounds in which it bought or sold."),
        FAILURES,
    ),
    "gain",
    "Turn",
)


class _Turn(NamedTuple):
    """One trader's turn. Only one in a round that has closed has a `past`, and a recorded one has no `step`."""

    title: str
    past: Round | None
    is_main: bool
    step: Step | None = None

    @property
    def failure(self) -> str | None:
        return self.step.turn.decision.failure if self.step else None

    @property
    def calls(self) -> Sequence[Any]:
        return self.step.turn.all_calls if self.step else ()

    @property
    def bought(self) -> int:
        return net_bought(self.past.orders) if self.past else 0

    @property
    def orders(self) -> str:
        if self.failure:
            return f"Failed: {one_line(self.failure)}"
        return "\n".join(one_line(order_text(order), 200) for order in self.past.orders) if self.past else ""


class _Trader(NamedTuple):
    type: str
    turns: Sequence[_Turn]

    @property
    def closed(self) -> list[tuple[_Turn, Round]]:
        return [(turn, turn.past) for turn in self.turns if turn.past]


@dataclass(frozen=True)
class _Floor:
    """A market that was run or recorded, with its traders by number."""

    number: int
    group: str
    traders: dict[int, _Trader]
    name: str = ""


def read(path: Path) -> Reading:
    run, scored, results = MarketRun.open(path), cache(partial(score, path, ScoreSettings())), {}
    with suppress(InputError):  # No market may have finished. The page says why there is no score.
        results = {result.market: result for result in scored().markets}
    experiment, floors = run.experiment, [floor for floor in _floors(run) if floor.traders[1].closed]
    seats = [(floor, number) for floor in floors for number in floor.traders]
    axis = ("rounds", experiment.settings.practice_rounds)
    markets = Episodes.of_rows(
        _MARKETS,
        [_market_row(floor, results.get(floor.number)) for floor in floors],
        places=[(str(floor.number),) for floor in floors],
        sizes=[sum(len(trader.turns) for trader in floor.traders.values()) for floor in floors],
        stories=lambda _: lambda row: _market_story(floors[row], experiment),
        axis=axis,
    )
    traders = Episodes.of_rows(
        _TRADERS,
        [_trader_row(floor, number, results.get(floor.number)) for floor, number in seats],
        places=[(str(floor.number), str(number)) for floor, number in seats],
        sizes=[len(floor.traders[number].turns) for floor, number in seats],
        stories=lambda _: lambda row: _trader_story(*seats[row], experiment),
        axis=axis,
    )
    subject = f"Markets {'recorded in' if experiment.record else 'of'} {experiment.name}"
    return Reading(subject=subject, groups=[markets, traders], score=scored)


def _floors(run: MarketRun) -> Iterator[_Floor]:
    for market in run.markets():
        traders = {
            number: _Trader(
                one_line(kind.name),
                [_Turn(step.title, step.past, step.obs.stage == MAIN, step) for step in steps_of(market, number)],
            )
            for number, kind in enumerate(run.experiment.seats, start=1)
        }
        yield _Floor(market.number, run.experiment.name, traders)
    for recorded in run.recorded_markets():
        traders = {
            number: _Trader(
                one_line(own.type),
                [
                    _Turn(f"{'Round' if stage == MAIN else 'Practice'} {past.round}", past, stage == MAIN)
                    for stage, past in recorded_steps(own)
                ],
            )
            for number, own in enumerate(recorded.traders, start=1)
        }
        yield _Floor(recorded.number, recorded.group, traders, f", recorded as {one_line(recorded.name)}")


def _market_row(floor: _Floor, result: MarketResult | None) -> dict[str, Any]:
    return {
        "market": floor.number,
        "group": floor.group,
        "pattern": result.classification if result else "unfinished",
        "deviation": result and result.relative_deviation,
        "turnover": result and result.turnover,
        "failures": _failures([turn for trader in floor.traders.values() for turn in trader.turns]),
    }


def _trader_row(floor: _Floor, number: int, result: MarketResult | None) -> dict[str, Any]:
    trader = floor.traders[number]
    has_fills = all(past.shares is not None for _, past in trader.closed)
    return {
        "market": floor.number,
        "trader": number,
        "type": trader.type,
        "gain": result and result.traders[number - 1]["trading_gain"],
        "trades": sum(bool(turn.bought) for turn in trader.turns if turn.is_main) if has_fills else None,
        "failures": _failures(trader.turns),
    }


def _failures(turns: Sequence[_Turn]) -> int | None:
    """A record does not say which replies failed."""
    return sum(bool(turn.failure) for turn in turns) if turns[0].step else None


def _value(past: Round, experiment: Experiment) -> float:
    return float(experiment.settings.fundamental(max(experiment.settings.rounds - past.round + 1, 1)))


def _plot(floor: _Floor, experiment: Experiment, **others: Any) -> Plot:
    """The price of each round, with the practice rounds first."""
    closed = floor.traders[1].closed
    lines = {
        "Price": np.array([float(past.price) for _, past in closed]),
        "Fundamental value": np.array([_value(past, experiment) for _, past in closed]),
    }
    labels = [str(past.round) if turn.is_main else turn.title for turn, past in closed]
    return Plot(lines=lines, ticks=ticks_of(labels), shaded=False, **others)


def _known(facts: dict[str, Any]) -> dict[str, str]:
    """The figures that the run or the record has."""
    return {name: f"{round(float(value), 2):,.10g}" for name, value in facts.items() if value is not None}


def _market_story(floor: _Floor, experiment: Experiment) -> Story:
    rounds, moments = {number: trader.closed for number, trader in floor.traders.items()}, []
    for x, (first, public) in enumerate(rounds[1]):
        turns = {number: own[x] for number, own in rounds.items() if own[x][0].orders or own[x][1].shares is not None}
        rows = [
            [f"{number}: {floor.traders[number].type}", turn.orders, "" if past.shares is None else str(past.shares)]
            for number, (turn, past) in turns.items()
        ]
        links = [(str(floor.number), str(number)) for number in turns]
        action = f"Price {float(public.price):,g}"
        if public.volume is not None:
            action = f"{count(public.volume, 'share')} at {float(public.price):,g}" if public.volume else "No trade"
        facts = {"Price": public.price, "Fundamental value": _value(public, experiment), "Dividend": public.dividend}
        moments.append(
            Moment(
                title=first.title,
                x=x,
                action=action,
                level=public.volume,
                facts=_known(facts),
                grid=Grid(("Trader", "Orders", "Shares after"), rows, links) if rows else None,
                said=[
                    Said(f"Thoughts of trader {number}", thoughts)
                    for number, (turn, _) in turns.items()
                    if turn.step and (thoughts := turn.step.turn.decision.thoughts)
                ],
            )
        )
    plot = _plot(floor, experiment, lane="Volume" if any(one.level is not None for one in moments) else None)
    return Story(title=f"Market {floor.number}{floor.name}", moments=moments, plot=plot)


def _trader_story(floor: _Floor, number: int, experiment: Experiment) -> Story:
    trader, moments, trades, x = floor.traders[number], [], [], -1
    for turn in trader.turns:
        x, side, facts = x + bool(turn.past), int(np.sign(turn.bought)), {}
        if past := turn.past:
            facts = _known({"Price": past.price, "Dividend": past.dividend, "Shares after": past.shares})
            facts |= {} if past.cash is None else {"Cash after": PRICE.show(float(past.cash))}
            forecasts = (f"{price:g} for round {past.round + ahead}" for ahead, price in past.forecasts.items())
            facts |= {"Forecasts": ", ".join(forecasts)} if past.forecasts else {}
            trades += [(x, float(past.price), side)] if side else []
        notes = map(Said._make, turn.step.notes.items()) if turn.step else ()
        moments.append(
            Moment(
                title=turn.title,
                x=max(x, 0),
                action=_action(turn),
                side=None if turn.failure else side,
                level=past.shares if past else None,
                facts=facts,
                grid=Grid(("Orders",), [[turn.orders]]) if past and past.orders else None,
                said=[*notes, *said_in({"failure": turn.failure, "calls": turn.calls})],
            )
        )
    has_shares, asked = any(one.level is not None for one in moments), any(turn.calls for turn in trader.turns)
    return Story(
        title=f"Market {floor.number}, trader {number}: {trader.type}",
        moments=moments,
        plot=_plot(floor, experiment, lane="Shares" if has_shares else None, trades=trades),
        explain=(lambda _: (_explain(turn, experiment) for turn in trader.turns)) if asked else None,
    )


def _action(turn: _Turn) -> str:
    if turn.failure:
        return "Failed"
    if turn.bought:
        return f"{'Bought' if turn.bought > 0 else 'Sold'} {abs(turn.bought):,}"
    if turn.past:
        return "No trade" if turn.past.shares is not None else f"Sent {count(len(turn.past.orders), 'order')}"
    return "The round is still open" if turn.step and turn.step.obs.stage in TRADING else "No trading"


def _explain(turn: _Turn, experiment: Experiment) -> Iterator[str]:
    if turn.step and turn.step.turn.call:
        yield quoted("Prompt", prompt_of(turn.step, experiment))
    yield from explain_own_calls(turn.calls)
