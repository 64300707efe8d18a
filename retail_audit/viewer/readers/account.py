"""Lays out an imported log with sizes or shorts: its account as a whole, and each symbol's part in it."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd

from retail_audit.audit.score.evidence import Evidence
from retail_audit.core.arrays import Array, Bools, Floats, Ints, divide
from retail_audit.core.text import count, one_line
from retail_audit.reports.tables import PERCENT
from retail_audit.viewer.content import (
    CHANGE,
    FAILURES,
    PRICE,
    SYMBOL,
    Column,
    Episodes,
    Grid,
    Moment,
    Plot,
    Said,
    Shelf,
    Story,
    position_text,
    side_of,
    ticks_of,
    time_labels,
)

_MOST_STEPS = 600  # Of one episode. A longer account is cut into years, months, weeks or days.
_MOST_HOLDINGS = 40  # The rows of one step's table.
_DUST = 1e-6  # Of the account.
_EVERY_DAY = 365
_AT_CLOSES = (
    "Holdings are as they stood at each close. A trade between two closes shows at the later one, unless the account "
    "ends there."
)
_OVERNIGHT = "What was written at a day's last close, or overnight, is shown with the next day's first decision."
_TRADES = Column("trades", "Trades", help="The steps at which it traded.")
_ADDS_UP = "The sum of its steps' returns, after fees, in percent of the account."
_ACCOUNT = Shelf(
    "account period",
    (
        Column("date", "From", "date"),
        Column("total", "Return", unit=CHANGE, help=_ADDS_UP),
        Column("market", "Market", unit=CHANGE, help="The sum of the market's returns over the same steps."),
        Column("net", "Exposure", unit=PERCENT, help="The mean share of the account held long, less that held short."),
        _TRADES,
        FAILURES,
    ),
    "total",
    "Step",
)
_HOLDING = Shelf(
    "holding",
    (
        SYMBOL,
        Column("date", "From", "date"),
        Column("total", "Added", unit=CHANGE, help=_ADDS_UP),
        Column("net", "Weight", unit=PERCENT, help="The symbol's mean share of the account. A short's is below zero."),
        _TRADES,
        FAILURES,
    ),
    "total",
    "Step",
)


class _Ledger:
    """An account's arrays as (steps, symbols). Step k follows the decision at the end of step k - 1."""

    def __init__(self, evidence: Evidence) -> None:
        assert evidence.account and evidence.imported and evidence.facts
        self.account = account = evidence.account
        self.in_currency, self.log = evidence.facts.in_currency, evidence.imported.table
        self._skips_nights = evidence.imported_by == "day" and account.days_per_year < _EVERY_DAY
        self.symbols = [one_line(symbol) for symbol in account.symbols]
        self._columns = {symbol: column for column, symbol in enumerate(self.symbols)}
        self.earned = account.weights * account.returns + account.execution + account.fees
        # When each step starts, and when the last ends. Of the first step's start, only the log may know.
        earlier = self.log.time[self.log.time < account.times[0]].to_numpy()
        self.labels = time_labels(np.append(np.sort(earlier)[-1:], account.times))
        self.labels = self.labels if len(earlier) else ["", *self.labels]

    @cached_property
    def bought(self) -> Floats:
        """The change of each weight going into a step, beyond what the price alone would have made of it."""
        weights, values = self.account.weights, self.account.values
        drifted = weights[:-1] * (1 + self.account.returns[:-1]) * (values[:-1] / values[1:])[:, None]
        change = weights - np.vstack([np.zeros_like(weights[:1]), drifted])
        is_kept_up = np.abs(np.diff(weights, axis=0, prepend=0)) < _DUST
        change[1:][self._is_dividend(change[1:], drifted)] = 0
        return np.where(is_kept_up | (np.abs(change) < _DUST), 0, change)

    def _is_dividend(self, change: Floats, drifted: Floats) -> Bools:
        """Marks the changes that the value traded does not account for, which a dividend paid in cash leaves.

        That value is known only for all symbols together, so it goes first to the positions that changed the most.
        """
        account = self.account
        traded = account.traded[:-1] + (np.sign(change) * account.execution[:-1]).sum(axis=1)  # At the close.
        traded *= account.values[:-1] / account.values[1:]
        order = np.argsort(divide(np.abs(drifted), np.abs(change), fill=np.inf), axis=1)
        sizes = np.take_along_axis(np.abs(change), order, axis=1)
        is_extra = sizes.cumsum(axis=1) - sizes / 2 > traded[:, None]
        return np.take_along_axis(is_extra, order.argsort(axis=1), axis=1)

    @cached_property
    def written(self) -> dict[int, list[tuple[str, str, str]]]:
        """The symbol, the memo and the failure of each record that has either, by the step that follows it."""
        log = self.log[self.log.memo.notna() | self.log.failure.notna()]
        steps = self.account.times.searchsorted(log.time.to_numpy(), side="right").tolist()
        written: dict[int, list[tuple[str, str, str]]] = {}
        for step, *texts in zip(steps, log.symbol, log.memo.fillna(""), log.failure.fillna(""), strict=True):
            written.setdefault(step, []).append((one_line(texts[0]), texts[1], texts[2]))
        return written

    def title(self, step: int) -> str:
        return self.labels[step] or f"Before {self.labels[1]}"

    def span(self, steps: Ints) -> str:
        return f"{self.labels[steps[0]] or self.labels[1]} to {self.labels[steps[-1] + 1]}"

    def ticks(self, steps: Ints) -> list[tuple[int, str]]:
        return ticks_of(self.labels[steps[0] : steps[-1] + 2])

    def said(self, step: int, symbol: str | None = None) -> list[Said]:
        """What was written before a step. A text that several symbols share is given once."""
        texts: dict[tuple[str, str], list[str]] = {}
        entries = [
            (f"Reasoning at {self.labels[step - 1]}", memo, own)
            for own, memo, _ in self.written.get(step - 1, ())
            if self._shows_later(step - 1, own)
        ]
        for own, memo, failure in self.written.get(step, ()):
            entries.append(("Why it failed", failure, own))
            if not self._shows_later(step, own):
                entries.append(("Reasoning", memo, own))
        for label, text, own in entries:
            if text and symbol in (None, own):
                texts.setdefault((label, text), []).append(own)
        return [
            Said(label if symbol else f"{label}, for {one_line(', '.join(symbols), 60)}", text)
            for (label, text), symbols in texts.items()
        ]

    def _shows_later(self, step: int, symbol: str) -> bool:
        """Whether a record led to a fill inside the step that follows it, so that its memo goes with that trade."""
        if (column := self._columns.get(symbol)) is None or step + 1 >= len(self.bought) or not self.labels[step]:
            return False
        is_filled = self.account.execution[step, column] and self.bought[step + 1, column]
        return bool(is_filled and not self.bought[step, column])

    @cached_property
    def _failed(self) -> dict[str | None, list[int]]:
        """The steps that follow a failed decision, by its symbol, and under None for all symbols."""
        failed: dict[str | None, list[int]] = {None: []}
        for step, records in sorted(self.written.items()):
            for symbol in (symbol for symbol, _, failure in records if failure):
                failed.setdefault(symbol, []).append(step)
                failed[None].append(step)
        return failed

    def failed_at(self, step: int, symbol: str | None = None) -> int:
        return sum(bool(failure) and symbol in (None, own) for own, _, failure in self.written.get(step, ()))

    def failures(self, steps: Ints, symbol: str | None = None) -> int:
        """The failed decisions of some steps. The last period also has those that follow the account's end."""
        failed = self._failed.get(symbol, [])
        return bisect_right(failed, steps[-1] + self._is_last(steps)) - bisect_left(failed, steps[0])

    def _is_last(self, steps: Ints) -> bool:
        return bool(steps[-1] == len(self.account.times) - 1)

    def notes(self, steps: Ints, symbol: str | None = None) -> list[str]:
        later = self._failed.get(symbol, []).count(len(self.account.times)) if self._is_last(steps) else 0
        notes = [_AT_CLOSES, *([_OVERNIGHT] if self._skips_nights and self.written else [])]
        return [*notes, *([f"The account ends before {count(later, 'more failed decision')}."] if later else [])]


def account_groups(evidence: Evidence) -> list[Episodes]:
    ledger = _Ledger(evidence)
    account, periods = ledger.account, _periods(ledger.account.times)
    starts = [str(account.times[steps[0]].astype("datetime64[D]")) for steps in periods]
    axis = ("account", str(account.times[0]), account.steps_per_day)
    whole = [
        {
            "date": start,
            "total": ledger.earned[steps].sum(),
            "market": account.market[steps].sum(),
            "net": account.weights[steps].sum(axis=1).mean(),
            "trades": np.count_nonzero(ledger.bought[steps].any(axis=1) | (account.inside[steps] != 0)),
            "failures": ledger.failures(steps),
        }
        for start, steps in zip(starts, periods, strict=True)
    ]
    held = [
        (start, steps, int(column))
        for start, steps in zip(starts, periods, strict=True)
        for column in np.flatnonzero(account.weights[steps].any(axis=0) | ledger.earned[steps].any(axis=0))
    ]
    holdings = [
        {
            "symbol": ledger.symbols[column],
            "date": start,
            "total": ledger.earned[steps, column].sum(),
            "net": account.weights[steps, column].mean(),
            "trades": np.count_nonzero(ledger.bought[steps, column]),
            "failures": ledger.failures(steps, ledger.symbols[column]),
        }
        for start, steps, column in held
    ]
    return [
        Episodes.of_rows(
            _ACCOUNT,
            whole,
            places=[(start,) for start in starts],
            sizes=[len(steps) for steps in periods],
            stories=lambda _: lambda row: _account_story(ledger, starts[row], periods[row]),
            axis=axis,
        ),
        Episodes.of_rows(
            _HOLDING,
            holdings,
            places=[(row["symbol"], row["date"]) for row in holdings],
            sizes=[len(steps) for _, steps, _ in held],
            stories=lambda _: lambda row: _holding_story(ledger, *held[row][1:]),
            axis=axis,
        ),
    ]


def _periods(times: Array) -> list[Ints]:
    """The steps of each episode."""
    steps = np.arange(len(times))
    periods = [steps]
    for unit in "YMWD":
        if max(map(len, periods)) > _MOST_STEPS:
            periods = np.split(steps, np.flatnonzero(np.diff(pd.DatetimeIndex(times).to_period(unit).asi8)) + 1)
    return periods


def _compounded(returns: Floats) -> Floats:
    return 100 * np.cumprod(np.append(1, 1 + returns))


def _account_story(ledger: _Ledger, start: str, steps: Ints) -> Story:
    account, moments = ledger.account, []
    values = _compounded(ledger.earned[steps].sum(axis=1))
    for x, step in enumerate(steps.tolist()):
        weights, bought = account.weights[step], ledger.bought[step]
        facts = {"Long": PERCENT.show(weights.clip(min=0).sum()), "Short": PERCENT.show(-weights.clip(max=0).sum())}
        facts["The market then"] = CHANGE.show(account.market[step])
        unchanged = "Traded in and out" if account.inside[step] else "Same holdings"
        action = f"Traded {count(int(np.count_nonzero(bought)), 'symbol')}" if bought.any() else unchanged
        failed = ledger.failed_at(step)
        if ledger.in_currency:
            facts["Value"] = PRICE.show(account.values[step])
        moments.append(
            Moment(
                title=ledger.title(step),
                x=x,
                action=f"{action}, {failed:,} failed" if failed else action,
                side=None if failed else int(np.sign(bought.sum())),
                level=weights.sum(),
                outcome=CHANGE.show(ledger.earned[step].sum()),
                facts=facts,
                grid=_holdings(ledger, start, step),
                said=ledger.said(step),
            )
        )
    net = ledger.bought[steps].sum(axis=1)
    trades = [(int(x), values[x], 1 if net[x] >= 0 else -1) for x in np.flatnonzero(ledger.bought[steps].any(axis=1))]
    lines = {"The account, from 100": values, "The market": _compounded(account.market[steps])}
    return Story(
        title=f"The account, {ledger.span(steps)}",
        moments=moments,
        notes=ledger.notes(steps),
        plot=Plot(lines=lines, ticks=ledger.ticks(steps), lane="Exposure", trades=trades),
    )


def _holdings(ledger: _Ledger, start: str, step: int) -> Grid | None:
    """What was held through a step, with the trades first and then the largest."""
    weights, bought, earned = ledger.account.weights[step], ledger.bought[step], ledger.earned[step]
    held: Sequence[int] = np.flatnonzero((weights != 0) | (bought != 0) | (earned != 0)).tolist()
    held = sorted(held, key=lambda column: (bought[column] == 0, -abs(weights[column])))
    shown, rest = held[:_MOST_HOLDINGS], list(held[_MOST_HOLDINGS:])
    cells = partial(_holding_cells, ledger, step)
    rows = [[ledger.symbols[at], *cells([at]), CHANGE.show(ledger.account.returns[step, at])] for at in shown]
    rows += [[f"{len(rest):,} more", *cells(rest), ""]] if rest else []
    columns = ("Symbol", "Weight", "Bought or sold", "Added to the account", "Its return")
    return Grid(columns, rows, [(ledger.symbols[at], start) for at in shown]) if rows else None


def _holding_cells(ledger: _Ledger, step: int, columns: list[int]) -> list[str]:
    weight, bought, earned = (
        one[step, columns].sum() for one in (ledger.account.weights, ledger.bought, ledger.earned)
    )
    return [PERCENT.show(weight), CHANGE.show(bought) if bought else "", CHANGE.show(earned)]


def _holding_story(ledger: _Ledger, steps: Ints, column: int) -> Story:
    account, symbol, moments = ledger.account, ledger.symbols[column], []
    prices, bought = _compounded(account.returns[steps, column]), ledger.bought[steps, column]
    for x, step in enumerate(steps.tolist()):
        weight, (_, traded, added) = float(account.weights[step, column]), _holding_cells(ledger, step, [column])
        chosen = None if ledger.failed_at(step, symbol) else weight
        moments.append(
            Moment(
                title=ledger.title(step),
                x=x,
                action=position_text(chosen),
                side=side_of(chosen),
                level=weight,
                outcome=CHANGE.show(account.returns[step, column]),
                facts={"Added to the account": added, **({"Bought or sold": traded} if traded else {})},
                said=ledger.said(step, symbol),
            )
        )
    trades = [(int(x), prices[x], int(np.sign(bought[x]))) for x in np.flatnonzero(bought)]
    return Story(
        title=f"{symbol}, {ledger.span(steps)}",
        moments=moments,
        notes=ledger.notes(steps, symbol),
        plot=Plot(
            lines={"Returns, compounded from 100": prices}, ticks=ledger.ticks(steps), lane="Weight", trades=trades
        ),
    )
