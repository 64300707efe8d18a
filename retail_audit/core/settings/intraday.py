"""The settings of an intraday run, a score and a plan."""

from dataclasses import dataclass
from typing import Literal

from retail_audit.core.settings.fields import Day, Settings, same_as, setting
from retail_audit.core.settings.model import BackendSettings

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
    until_clear: bool = setting(
        False,
        help="Take the dates in order, and stop once the verdict is clear. The run is then scored with wider "
        "intervals, which allow for that.",
    )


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
    sampled: bool = setting(
        False,
        applies_to={"intraday"},
        help="State that each action was drawn at random with its recorded probability, so that the verdict can rest "
        "on those. This is for your own policy, a table or a hosted model. For a local model it is known.",
    )


@dataclass(frozen=True, kw_only=True)
class PlanSettings(Settings):
    """The effect that a run is to detect, and what its calls cost."""

    effect_bps: float = setting(
        10.0, min=0.001, help="The ex-ante effect to detect, or the difference in it, in basis points a stock-day."
    )
    max_dates: int | None = setting(None, min=10, help="The most dates that your data has.", unset="no limit")
    sampled: bool = same_as(ScoreSettings, "sampled")
    input_price: float | None = same_as(BackendSettings, "input_price")
    output_price: float | None = same_as(BackendSettings, "output_price")
    decisions_per_second: float | None = setting(
        None, min=1e-6, help="How fast the run will go.", unset="as fast as the pilot went"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.prices  # It refuses one price without the other.

    @property
    def prices(self) -> BackendSettings:
        return BackendSettings(input_price=self.input_price, output_price=self.output_price)
