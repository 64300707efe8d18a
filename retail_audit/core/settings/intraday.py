"""The settings of an intraday run, and of a score."""

from dataclasses import dataclass
from datetime import date

from retail_audit.core.settings.fields import (
    check_choice,
    check_date,
    check_number,
    check_switches,
    check_whole,
)

STATES = ("price", "position", "ledger", "account")
INTERVALS = ("jackknife", "bootstrap")


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The sample and the condition that a policy is run under.

    Attributes:
        horizon: Minutes between decisions.
        stock_days: The size of a seeded sample, spread over dates. None takes every stock-day.
        seed: Fixes the sample and every random choice.
        memory: How many of its earlier memos a policy sees. With any value, 0 included, a model
            writes a note before each decision. None turns memory off.
        state: What a policy is shown of its own trading: "price" (nothing), "position", "ledger" or "account".
        repeat: Another number gives other random choices on the same sample.
        placebo: Give every return a random sign first, which leaves nothing to predict.
        after: Draw the sample from the dates after this one.
    """

    horizon: int = 10
    stock_days: int | None = None
    seed: int = 0
    memory: int | None = None
    state: str = "price"
    repeat: int = 0
    placebo: bool = False
    after: str | date | None = None

    def __post_init__(self) -> None:
        check_date(self, "after")
        check_choice(self, "state", STATES)
        check_switches(self, "placebo")
        check_whole(self, "repeat", 0)
        check_whole(self, "horizon", 1)
        check_whole(self, "seed", 0)
        if self.stock_days is not None:
            check_whole(self, "stock_days", 1)
        if self.memory is not None:
            check_whole(self, "memory", 0)


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    """How decisions are scored.

    Attributes:
        interval: "jackknife", or the paper's "bootstrap". Both cluster by date.
        seed: Fixes the bootstrap's draws and the learned models.
        full: Add what needs training: signal overlap and the counterparty test.
        cost_bps: The cost of each buy and each sale, for net returns.
        effect_bps: The ex-ante effect for which to work out the dates needed.
    """

    interval: str = "jackknife"
    seed: int = 0
    full: bool = False
    cost_bps: float = 5.0
    effect_bps: float = 10.0

    def __post_init__(self) -> None:
        check_choice(self, "interval", INTERVALS)
        check_whole(self, "seed", 0)
        check_number(self, "cost_bps", 0, 10_000)
        check_number(self, "effect_bps", 0.001)
