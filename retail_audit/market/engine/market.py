"""One market, stepped round by round. Running it and reading its archive take the same steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from retail_audit.core.market import (
    FINAL,
    MAIN,
    PRACTICE,
    REFLECTION,
    MarketObservation,
    Order,
    Outcome,
    PastRound,
    Turn,
    net_bought,
)
from retail_audit.core.seeds import derive_seed
from retail_audit.core.settings.market import MarketSettings, exact
from retail_audit.market.engine.auction import clear, price_band, screen

TRADING = (PRACTICE, MAIN)


@dataclass
class TraderAccount:
    """A trader's own affairs. `past` has every turn of the market, and `history` the rounds since the reset."""

    cash: Fraction
    shares: int
    plans: str = ""
    insights: str = ""
    reflection: str = ""
    history: tuple[PastRound, ...] = ()
    practice: tuple[PastRound, ...] = ()
    past: list[tuple[MarketObservation, Turn]] = field(default_factory=list)


def schedule(settings: MarketSettings, reflecting: bool) -> list[tuple[str, int]]:
    """Each stage and round of a market, in order. Only models reflect."""
    practice = [(PRACTICE, number) for number in range(1, settings.practice_rounds + 1)]
    main = [(MAIN, number) for number in range(1, settings.rounds + 1)]
    if not reflecting:
        return practice + main
    if practice:
        practice.append((REFLECTION, 1))
    return [*practice, *main, (FINAL, 1)]


class Market:
    """One market's state. Markets and traders are numbered from 1. `reflects` says which traders are models."""

    def __init__(self, settings: MarketSettings, number: int, reflects: Sequence[bool]) -> None:
        self.settings = settings
        self.number = number
        self.accounts = {
            trader: TraderAccount(exact(settings.cash), settings.shares) for trader in range(1, len(reflects) + 1)
        }
        self._reflecting = [trader for trader, is_model in enumerate(reflects, start=1) if is_model]
        self._schedule = iter(schedule(settings, any(reflects)))
        self._price = settings.first_price
        self._interest = exact(settings.interest)
        self._dividends = tuple(map(exact, settings.dividends))
        self.stage, self.round, self.done = PRACTICE, 0, False
        self._advance()

    def observe(self, trader: int) -> MarketObservation:
        """What a trader sees. None of it changes until the round closes, whoever has answered already."""
        own = self.accounts[trader]
        return MarketObservation(
            **self._public,
            forecast_caps=dict(self._caps),
            cash=own.cash,
            shares=own.shares,
            history=own.history,
            plans=own.plans,
            insights=own.insights,
            reflection=own.reflection,
            seed=self._seed("trader", trader),
        )

    def take(self, trader: int, turn: Turn) -> None:
        self.accounts[trader].past.append((self.observe(trader), turn))
        self.waiting.remove(trader)

    def close_round(self) -> dict[str, Any]:
        """Settle a round in which everyone has answered, move on, and return its record for the archive."""
        record: dict[str, Any] = {"market": self.number, "stage": self.stage, "round": self.round}
        if self.stage in TRADING:
            record |= self._trade()
        elif self.stage == REFLECTION:
            for own in (self.accounts[trader] for trader in self._reflecting):
                own.reflection = own.past[-1][1].decision.thoughts or ""
        self._advance()
        return record

    def _trade(self) -> dict[str, Any]:
        outcomes = {}
        for trader, own in self.accounts.items():
            obs, turn = own.past[-1]
            outcomes[trader] = screen(turn.decision.orders, obs)
        # Equal orders are filled by lot, or the traders who were named first would always be served first.
        drawn = sorted(self.accounts, key=lambda trader: self._seed("lot", trader))
        places = [(trader, at) for trader in drawn for at, one in enumerate(outcomes[trader]) if not one.rejected]
        book = [Order(*outcomes[trader][at][:3]) for trader, at in places]
        self._price, volume, fills = clear(book, self._price, self.settings.round_down)
        for (trader, at), filled in zip(places, fills, strict=True):
            outcomes[trader][at] = outcomes[trader][at]._replace(filled=filled)
        dividend = self._dividends[self._seed("dividend") % len(self._dividends)]
        for trader, own in self.accounts.items():
            self._settle(own, outcomes[trader], volume, dividend)
        shares = [own.shares for own in self.accounts.values()]
        return {"price": float(self._price), "volume": volume, "dividend": float(dividend), "shares": shares}

    def _settle(self, own: TraderAccount, outcomes: Sequence[Outcome], volume: int, dividend: Fraction) -> None:
        decision = own.past[-1][1].decision
        if bought := net_bought(outcomes):
            own.shares += bought
            own.cash -= bought * self._price
        interest = own.cash * self._interest
        own.cash += interest + own.shares * dividend
        own.plans = own.plans if decision.plans is None else decision.plans
        own.insights = own.insights if decision.insights is None else decision.insights
        given = decision.forecasts
        forecasts = {
            ahead: given[ahead] for ahead, cap in self._caps.items() if 0 <= given.get(ahead, -1) <= float(cap)
        }
        past = PastRound(
            round=self.round,
            price=self._price,
            volume=volume,
            dividend=dividend,
            interest_earned=interest,
            cash=own.cash,
            shares=own.shares,
            orders=tuple(outcomes),
            forecasts=forecasts,
            failure=decision.failure,
        )
        own.history += (past,)

    def _advance(self) -> None:
        settings = self.settings
        if (following := next(self._schedule, None)) is None:
            self.done = True
            return
        self.stage, self.round = following
        if following == (MAIN, 1):
            self._price = settings.first_price
            for own in self.accounts.values():
                own.cash, own.shares, own.practice, own.history = exact(settings.cash), settings.shares, own.history, ()
        self.waiting = list(self.accounts if self.stage in TRADING else self._reflecting)
        rounds = settings.practice_rounds if self.stage == PRACTICE else settings.rounds
        lowest, highest = price_band(self._price, exact(settings.band))
        caps = zip(settings.horizons, settings.forecast_caps, strict=True)
        self._caps = {ahead: exact(multiple) * self._price for ahead, multiple in caps}
        self._public: dict[str, Any] = {
            "stage": self.stage,
            "round": self.round,
            "rounds": rounds,
            "price": self._price,
            "lowest_price": lowest,
            "highest_price": highest,
            "max_orders": settings.max_orders,
            "interest": self._interest,
            "dividends": self._dividends,
            "redemption": settings.final_value,
            "fundamental_value": settings.fundamental(max(settings.rounds - self.round + 1, 1)),
        }

    def _seed(self, *purpose: int | str) -> int:
        return derive_seed(self.settings.seed, "market", self.number, self.stage, self.round, *purpose)
