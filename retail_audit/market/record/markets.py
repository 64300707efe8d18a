"""A recorded market, as a run stores it and as scores and transcripts read it. Whatever the record lacks is None."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, Self

from retail_audit.core.market import MAIN, PRACTICE, net_bought
from retail_audit.core.settings.market import MarketSettings, exact


@dataclass(frozen=True, kw_only=True)
class RecordCheck:
    """How a record's prices compare with our clearing of its orders, practice included.

    Attributes:
        rounds: The rounds that have orders, and a price or a volume to check.
        price_differences: Those in which our price is not the record's.
        volume_differences: The same for the volume.
        floored_limits: The limit prices that were rounded down first, where that fits the record better.
    """

    rounds: int
    price_differences: int
    volume_differences: int
    floored_limits: int


@dataclass(frozen=True, kw_only=True)
class Record:
    """Where a run's markets came from. `markets_hash` covers its journal, and `left_out` names the incomplete."""

    name: str
    markets_hash: str
    check: RecordCheck
    left_out: tuple[str, ...]
    warnings: tuple[str, ...]

    @classmethod
    def from_manifest(cls, stored: Mapping[str, Any]) -> Self:
        lists = {name: tuple(stored[name]) for name in ("left_out", "warnings")}
        return cls(**{**stored, **lists, "check": RecordCheck(**stored["check"])})


class RecordedOrder(NamedTuple):
    """The fields of an `Outcome`. A record holds only the orders that stood."""

    side: str
    quantity: int
    price: float
    filled: int | None
    rejected: None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedRound:
    """The fields of a `PastRound`, for one trader."""

    round: int
    price: Fraction
    volume: int | None
    dividend: Fraction | None
    cash: Fraction | None
    shares: int | None
    orders: tuple[RecordedOrder, ...]
    forecasts: Mapping[int, float]
    failure: None = None


@dataclass(frozen=True, kw_only=True)
class RecordedTrader:
    """One name in the record. If its tables name traders differently, each trader is here twice."""

    name: str
    type: str
    has_orders: bool
    has_forecasts: bool
    practice: tuple[RecordedRound, ...]
    history: tuple[RecordedRound, ...]


@dataclass(frozen=True, kw_only=True)
class RecordedMarket:
    """One market. `name` is the record's own for it, `group` is its model or treatment, and `size` its traders."""

    number: int
    name: str
    group: str
    size: int
    traders: tuple[RecordedTrader, ...]

    @classmethod
    def from_line(cls, line: Mapping[str, Any], settings: MarketSettings) -> Self:
        stages = {stage: [one for one in line["rounds"] if one["stage"] == stage] for stage in (PRACTICE, MAIN)}
        traders = [
            RecordedTrader(
                **trader,
                practice=_rounds_of(str(number), trader["has_orders"], stages[PRACTICE], settings),
                history=_rounds_of(str(number), trader["has_orders"], stages[MAIN], settings),
            )
            for number, trader in enumerate(line["traders"], start=1)
        ]
        return cls(
            number=line["market"], **{key: line[key] for key in ("name", "group", "size")}, traders=tuple(traders)
        )


def _rounds_of(
    trader: str, has_orders: bool, rounds: list[Mapping[str, Any]], settings: MarketSettings
) -> tuple[RecordedRound, ...]:
    """One trader's stage. Its shares follow from the fills, and its cash from those and the dividends."""
    cash: Fraction | None = exact(settings.cash)
    shares = settings.shares if has_orders else None
    history = []
    for one in rounds:
        orders = tuple(RecordedOrder(*order) for order in one["orders"].get(trader, ()))
        price, dividend = exact(one["price"]), None if one["dividend"] is None else exact(one["dividend"])
        bought = net_bought(orders)
        shares = None if shares is None or any(order.filled is None for order in orders) else shares + bought
        if cash is None or shares is None or dividend is None:
            cash = None
        else:
            cash = (cash - bought * price) * (1 + exact(settings.interest)) + shares * dividend
        history.append(
            RecordedRound(
                round=one["round"],
                price=price,
                volume=one["volume"],
                dividend=dividend,
                cash=cash,
                shares=shares,
                orders=orders,
                forecasts={int(ahead): value for ahead, value in one["forecasts"].get(trader, {}).items()},
            )
        )
    return tuple(history)
