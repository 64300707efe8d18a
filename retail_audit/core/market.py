"""What a trader in the call auction sees, and what it answers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

BUY, SELL = "buy", "sell"
# A market's stages, in order. The two in which nobody trades have one round each.
PRACTICE, REFLECTION, MAIN, FINAL = "practice", "reflection", "main", "final"
TEXTS = ("thoughts", "plans", "insights", "failure")  # The fields of a decision that are text.
LONG_FLAT = "long-flat:"  # Before a policy's name, it does what `LongFlat` does.
ORDER_RULE = (
    "A long/flat policy aims to hold twice its starting shares while it is long, and its starting shares while it is "
    "flat. Until it does, it bids for one share a round at 5% over the last price, or offers one at 5% under."
)


@dataclass(frozen=True, eq=False)
class LongFlat:
    """Marks a policy of the intraday audit, which answers long or flat, as a trader for `run_market`.

    It sees the market's prices as a stock-day, with ten minutes to a round. It aims to hold twice its starting shares
    while it is long, and its starting shares while it is flat. Until it does, it bids for one share a round at 5% over
    the last price, or offers one at 5% under. It makes no forecasts.

    Example:
        run_market({LongFlat(my_policy): 6, "noise": 10, "fundamental": 4}, "runs/mine")
    """

    policy: Any


class Order(NamedTuple):
    """A limit order. `side` is "buy" or "sell", and the other two are whole numbers."""

    side: str
    quantity: int
    price: int


class Outcome(NamedTuple):
    """What became of an order: the shares filled, or why it was rejected. Its first three fields are as sent."""

    side: Any
    quantity: Any
    price: Any
    filled: int = 0
    rejected: str | None = None


def net_bought(outcomes: Iterable[Any]) -> int:
    """The shares that some orders bought, less those that they sold. A fill that was not recorded counts as none."""
    return sum((one.filled or 0) * (1 if one.side == BUY else -1) for one in outcomes)


@dataclass(frozen=True, slots=True, kw_only=True)
class PastRound:
    """A finished round as one trader knows it. `cash` and `shares` are what it held afterwards."""

    round: int
    price: Fraction
    volume: int
    dividend: Fraction
    interest_earned: Fraction
    cash: Fraction
    shares: int
    orders: tuple[Outcome, ...]
    forecasts: Mapping[int, float]
    failure: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class MarketObservation:
    """All that a trader may know in a round: nothing of another trader, and no dividend that is still to come.

    Attributes:
        stage: "practice" or "main".
        round: From 1 in each stage.
        rounds: The number of rounds in this stage.
        price: The last round's price, or the opening price. Money is exact, as fractions.
        lowest_price: The lowest limit that an order may have.
        highest_price: The highest limit that an order may have.
        max_orders: The most bids, and the most asks, that it may send.
        cash: Its cash.
        shares: The shares that it holds.
        interest: What cash earns in a round.
        dividends: What a share may pay in a round, each as likely as the others.
        redemption: What a share pays at the end.
        fundamental_value: A share's expected payments, discounted. Models are left to work it out.
        forecast_caps: The highest forecast allowed at each horizon, in rounds ahead.
        history: This stage's earlier rounds, oldest first.
        plans: Its own latest PLANS note.
        insights: Its own latest INSIGHTS note.
        reflection: What a model wrote after the practice rounds.
        seed: For any random choice in this round.
    """

    stage: str
    round: int
    rounds: int
    price: Fraction
    lowest_price: int
    highest_price: int
    max_orders: int
    cash: Fraction
    shares: int
    interest: Fraction
    dividends: tuple[Fraction, ...]
    redemption: Fraction
    fundamental_value: Fraction
    forecast_caps: Mapping[int, Fraction]
    history: tuple[PastRound, ...]
    plans: str
    insights: str
    reflection: str
    seed: int


@dataclass(frozen=True, slots=True)
class MarketDecision:
    """A trader's answer.

    Attributes:
        orders: Its limit orders, if any. A bad one is rejected and counted, and the others stand.
        forecasts: The price that it expects, by rounds ahead.
        plans: Replaces its PLANS note. None keeps the note as it is.
        insights: Replaces its INSIGHTS note in the same way.
        thoughts: Text to archive, which it is not shown again. A model's reflections are kept here.
        failure: Why there is no answer.
    """

    orders: Sequence[Order] = ()
    forecasts: Mapping[int, float] = field(default_factory=dict)
    plans: str | None = None
    insights: str | None = None
    thoughts: str | None = None
    failure: str | None = None


@dataclass(frozen=True, slots=True)
class Turn:
    """A decision in plain types, with the model call behind it and the state needed to carry on after it.

    A user's trader has no `call`, but any number of `calls` that came through the gateway.
    """

    decision: MarketDecision
    call: Mapping[str, Any] | None = None
    state: Any = None
    calls: tuple[Mapping[str, Any], ...] = ()

    @property
    def all_calls(self) -> tuple[Mapping[str, Any], ...]:
        return (self.call,) if self.call else self.calls


MarketPast = Sequence[tuple[MarketObservation, Turn]]
