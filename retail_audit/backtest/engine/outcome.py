"""What one policy did with one stock in one window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from retail_audit.backtest.engine.account import Fill
from retail_audit.core.arrays import Array, Floats
from retail_audit.core.daily import DailyBars
from retail_audit.core.model import Usage


@dataclass(frozen=True, eq=False, kw_only=True)
class EpisodeOutcome:
    """A finished episode: the account's path, its trades and what the policy said.

    Attributes:
        start: The window's first calendar day, as asked for.
        end: Its last.
        dates: The window's trading days, or its calendar days if the conventions say so.
        equity: The account's value at each of their closes. It stands still where the stock has no bar.
        bars: The stock's own bars in the window. A decision follows each but the last.
        targets: The position in force after each decision, from -1 to 1. NaN where the decision failed.
        fills: Its trades. Their `day` is a place in `bars`.
        warm_up: The bars that passed before the first decision, if indicators warm up inside the window.
        delisted: Whether its prices stop inside the window.
        ruined: Whether a short lost the whole account, whose value is 0 from then on.
        failures: Failed decisions, by reason. Each left the position as it was.
        usage: Its model calls and tokens.
        spend: What they cost: 0 with no calls, and None if the run has no prices for them.
        forecasts: FinHEAR's, for the bar after each decision: 1 for up, -1 for down, NaN where it failed.
        logits: Its score for each decision, over its softmax temperature.
    """

    policy: str
    symbol: str
    start: str
    end: str
    dates: Array
    equity: Floats
    bars: DailyBars
    targets: Floats
    fills: Sequence[Fill]
    warm_up: int = 0
    delisted: bool = False
    ruined: bool = False
    failures: Mapping[str, int] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    spend: float | None = 0.0
    forecasts: Floats | None = None
    logits: Floats | None = None
