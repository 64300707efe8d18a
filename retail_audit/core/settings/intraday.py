"""The settings of an intraday run, and of a score."""

from dataclasses import dataclass
from typing import Literal

from retail_audit.core.settings.fields import Day, Settings, setting

ShownState = Literal["price", "position", "ledger", "account"]
IntervalMethod = Literal["jackknife", "bootstrap"]


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """The sample and the condition that a policy is run under."""

    horizon: int = setting(10, min=1, help="Minutes between decisions.")
    stock_days: int | None = setting(
        None,
        min=1,
        help="Audit a random sample of this many stock-days (one stock on one day), spread over the dates.",
        unset="all of them",
    )
    seed: int = setting(0, help="The seed for the sample and for every other random choice.")
    memory: int | None = setting(
        None,
        help="Show the policy this many of its earlier memos. With any value, 0 included, a model writes a note "
        "before each decision.",
        unset="no memory",
    )
    state: ShownState = setting(
        "price",
        help="What the policy is shown of its own trading: nothing (price), its position, also its trades (ledger), "
        "or also its cash and profit (account).",
    )
    repeat: int = setting(0, help="The number of this repeat. Each makes other random choices on the same sample.")
    placebo: bool = setting(False, help="Give every return a random sign first, which leaves nothing to predict.")
    after: Day | None = setting(None, help="Audit only the dates after this one, as 2024-03-01.")


@dataclass(frozen=True, kw_only=True)
class ScoreSettings(Settings):
    """How decisions are scored."""

    interval: IntervalMethod = setting(
        "jackknife", help="How confidence intervals are computed. Both resample dates. The paper uses the bootstrap."
    )
    seed: int = setting(0, help="The seed for the bootstrap and for the models that scoring trains.")
    full: bool = setting(
        False, applies_to={"intraday"}, help="Add signal overlap and the counterparty test, which train models."
    )
    cost_bps: float = setting(
        5.0,
        max=10_000,
        applies_to={"intraday"},
        help="The cost of each buy and each sale in basis points, for net returns.",
    )
    effect_bps: float = setting(
        10.0,
        min=0.001,
        applies_to={"intraday"},
        help="Report how many dates it would take to detect an ex-ante effect of this many basis points.",
    )
    trials: int | None = setting(
        None,
        min=1,
        max=1e9,
        applies_to={"backtest"},
        help="For a backtest's deflated Sharpe ratio: how many policies, prompts and settings you tried in all.",
        unset="the policies in the run",
    )
