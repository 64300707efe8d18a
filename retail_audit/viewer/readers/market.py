"""Lays out a market run twice: each market with every round's orders, and each trader with its own turns."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from retail_audit.core.market import BUY, MAIN, PastRound
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import count, one_line, quoted
from retail_audit.market.engine.market import Market
from retail_audit.market.run.archive import Experiment, MarketRun
from retail_audit.market.run.show import Step, order_text, prompt_of, steps_of
from retail_audit.market.score.metrics import measure
from retail_audit.market.score.score import score
from retail_audit.reports.tables import PERCENT, Unit
from retail_audit.scorers.market.bubbles import bubble_measures, classify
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
    ticks_of,
)

_SIGNED_PERCENT, _CASH = Unit("fraction", "%", 100), Unit("cash", decimals=2)
_MARKET = Column("market", "Market")
_MARKETS = Shelf(
    "market",
    (
        _MARKET,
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


def read(path: Path) -> Reading:
    run = MarketRun.open(path)
    experiment, markets = run.experiment, [market for market in run.markets() if _closed(market)]
    rows = [_rows(market, [one_line(kind.name) for kind in experiment.seats]) for market in markets]
    seats = [(market, trader) for market in markets for trader in market.accounts]
    axis = ("rounds", experiment.settings.practice_rounds)
    whole = Episodes.of_rows(
        _MARKETS,
        [own for own, _ in rows],
        places=[(str(market.number),) for market in markets],
        sizes=[sum(len(own.past) for own in market.accounts.values()) for market in markets],
        stories=lambda _: lambda row: _market_story(markets[row], experiment),
        axis=axis,
    )
    traders = Episodes.of_rows(
        _TRADERS,
        [row for _, own in rows for row in own],
        places=[(str(market.number), str(trader)) for market, trader in seats],
        sizes=[len(market.accounts[trader].past) for market, trader in seats],
        stories=lambda _: lambda row: _trader_story(*seats[row], experiment),
        axis=axis,
    )
    subject = f"A market of {experiment.name}"
    return Reading(subject=subject, groups=[whole, traders], score=partial(score, path, ScoreSettings()))


def _closed(market: Market) -> list[tuple[Step, PastRound]]:
    """The rounds that have closed, as the first trader saw them."""
    return [(step, step.past) for step in steps_of(market, 1) if step.past]


def _bought(past: PastRound) -> int:
    return sum(order.filled if order.side == BUY else -order.filled for order in past.orders)


def _rows(market: Market, types: Sequence[str]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The market's row, and each trader's. Only a finished market has results."""
    row: dict[str, Any] = {"market": market.number, "pattern": "unfinished", "deviation": None, "turnover": None}
    gains: Sequence[float | None] = [None] * len(types)
    if market.done:
        found = measure(market, np.array(types))
        paths = found.prices, found.values, found.volumes
        bubble = bubble_measures(*paths, sum(own.shares for own in market.accounts.values()))
        row |= {
            "pattern": classify(*paths).classification,
            "deviation": bubble["relative_deviation"],
            "turnover": bubble["turnover"],
        }
        gains = found.figures["trading_gain"].tolist()
    traders: list[dict[str, Any]] = [
        {
            "market": market.number,
            "trader": trader,
            "type": kind,
            "gain": gain,
            "trades": sum(bool(_bought(past)) for past in own.history),
            "failures": sum(bool(turn.decision.failure) for _, turn in own.past),
        }
        for (trader, own), kind, gain in zip(market.accounts.items(), types, gains, strict=True)
    ]
    return row | {"failures": sum(one["failures"] for one in traders)}, traders


def _plot(market: Market, **others: Any) -> Plot:
    """The price of each round, with the practice rounds first."""
    closed = _closed(market)
    lines = {
        "Price": np.array([float(past.price) for _, past in closed]),
        "Fundamental value": np.array([float(step.obs.fundamental_value) for step, _ in closed]),
    }
    labels = [str(step.obs.round) if step.obs.stage == MAIN else step.title for step, _ in closed]
    return Plot(lines=lines, ticks=ticks_of(labels), shaded=False, **others)


def _said(step: Step) -> list[Said]:
    said = [Said("Why it failed", step.turn.decision.failure or ""), *map(Said._make, step.notes.items())]
    call = step.turn.call or {}
    said += [Said("Reasoning", call.get("reasoning") or ""), Said("Reply", call.get("text") or "")]
    return [one for one in said if one.text]


def _market_story(market: Market, experiment: Experiment) -> Story:
    rounds = {trader: [step for step in steps_of(market, trader) if step.past] for trader in market.accounts}
    moments = []
    for x, (step, past) in enumerate(_closed(market)):
        turns = {trader: own[x] for trader, own in rounds.items()}
        rows = [
            [f"{trader}: {one_line(experiment.seats[trader - 1].name, 40)}", _orders(turn), str(turn.past.shares)]
            for trader, turn in turns.items()
            if turn.past
        ]
        moments.append(
            Moment(
                title=step.title,
                x=x,
                action=f"{count(past.volume, 'share')} at {float(past.price):,g}" if past.volume else "No trade",
                level=past.volume,
                facts={"Fundamental value": PRICE.show(float(step.obs.fundamental_value)), **_public(past)},
                grid=Grid(
                    ("Trader", "Orders", "Shares after"), rows, [(str(market.number), str(one)) for one in turns]
                ),
                said=[
                    Said(f"Thoughts of trader {trader}", turn.turn.decision.thoughts)
                    for trader, turn in turns.items()
                    if turn.turn.decision.thoughts
                ],
            )
        )
    return Story(title=f"Market {market.number}", moments=moments, plot=_plot(market, lane="Volume"))


def _public(past: PastRound) -> dict[str, str]:
    return {"Price": f"{float(past.price):,g}", "Dividend": f"{float(past.dividend):g}"}


def _orders(step: Step) -> str:
    if failure := step.turn.decision.failure:
        return f"Failed: {one_line(failure)}"
    return "\n".join(one_line(order_text(order), 200) for order in step.past.orders) if step.past else ""


def _trader_story(market: Market, trader: int, experiment: Experiment) -> Story:
    steps, moments, trades, x = steps_of(market, trader), [], [], -1
    for step in steps:
        x, past = x + bool(step.past), step.past
        action, bought, facts = "No trading", _bought(past) if past else 0, {}
        if past:
            action = f"{'Bought' if bought > 0 else 'Sold'} {abs(bought):,}" if bought else "No trade"
            facts = {**_public(past), "Shares after": f"{past.shares:,}", "Cash after": PRICE.show(float(past.cash))}
            forecasts = (f"{price:g} for round {past.round + ahead}" for ahead, price in past.forecasts.items())
            facts |= {"Forecasts": ", ".join(forecasts)} if past.forecasts else {}
            trades += [(x, float(past.price), int(np.sign(bought)))] if bought else []
        failed = bool(step.turn.decision.failure)
        moments.append(
            Moment(
                title=step.title,
                x=max(x, 0),
                action="Failed" if failed else action,
                side=None if failed else int(np.sign(bought)),
                level=past.shares if past else None,
                facts=facts,
                grid=Grid(("Orders",), [[_orders(step)]]) if past and past.orders else None,
                said=_said(step),
            )
        )
    return Story(
        title=f"Market {market.number}, trader {trader}: {one_line(experiment.seats[trader - 1].name)}",
        moments=moments,
        plot=_plot(market, lane="Shares", trades=trades),
        explain=(lambda _: (_explain(step, experiment) for step in steps))
        if any(one.turn.call for one in steps)
        else None,
    )


def _explain(step: Step, experiment: Experiment) -> Iterator[str]:
    if step.turn.call:
        yield quoted("Prompt", prompt_of(step, experiment))
        yield quoted("Reply", str(step.turn.call.get("text") or ""))
