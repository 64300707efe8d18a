"""The built-in policies of each study, by name. Each is imported on first use, so the help can read this module."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from retail_audit.core.errors import unknown_name
from retail_audit.core.settings.fields import StudyName

if TYPE_CHECKING:
    from retail_audit.policies.agents.base import Agent
    from retail_audit.policies.daily.base import Strategy

Entry = TypeVar("Entry")


class Catalogue(Mapping[str, Entry]):
    """Maps names to functions or classes. Only looking one up imports it.

    Each of `lines` is a "module:attribute" within `retail_audit`, and a description.
    """

    def __init__(self, lines: Mapping[str, tuple[str, str]]) -> None:
        self.lines = dict(lines)

    def __getitem__(self, name: str) -> Entry:
        return resolve_name(f"retail_audit.{self.lines[name][0]}")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.lines

    def __iter__(self) -> Iterator[str]:
        return iter(self.lines)

    def __len__(self) -> int:
        return len(self.lines)


# Each is a `signals.rules.PriceRule`, except "random", which is a function of the decision's seed.
INTRADAY_RULES: Catalogue[Callable[..., Any]] = Catalogue(
    {
        "always-long": ("signals.rules:always_long", "Always long."),
        "always-flat": ("signals.rules:always_flat", "Never holds the stock."),
        "trend": ("signals.rules:trend", "Long while the price is above the day's first."),
        "contrarian": ("signals.rules:contrarian", "Long while the price is below the day's first."),
        "momentum": ("signals.rules:momentum", "Long after an interval in which the price rose."),
        "reversal": ("signals.rules:reversal", "Long after an interval in which the price fell."),
        "random": ("policies.intraday.rules:coin", "Tosses a coin at each decision."),
    }
)
AGENTS: "Catalogue[type[Agent]]" = Catalogue(
    {
        "finhear": ("policies.agents.finhear:FinHear", "FinHEAR: six roles, a knowledge base and risk-aware sizing."),
        "finmem": ("policies.agents.finmem:FinMem", "FinMem: one call a decision, over a layered memory."),
        "finagent": ("policies.agents.finagent:FinAgent", "FinAgent: five calls a decision, with reflection."),
        "generative-agent": ("policies.agents.generative:GenerativeAgent", "Rates what it sees, recalls and reflects."),
        "fincon": ("policies.agents.fincon:FinCon", "FinCon: analysts, a manager, and beliefs learnt on the history."),
    }
)
# FINSABER's seven, which `--policy rules` stands for. A new daily rule goes in STRATEGIES.
DAILY_RULES: "Catalogue[type[Strategy]]" = Catalogue(
    {
        "buy-and-hold": ("policies.daily.rules:BuyAndHold", "Buys at the start, and holds."),
        "sma-cross": ("policies.daily.rules:SmaCross", "Buys when a fast average crosses above a slow one."),
        "wma-cross": ("policies.daily.rules:WmaCross", "Buys when a fast weighted average crosses above a slow one."),
        "atr-band": ("policies.daily.rules:AtrBand", "Buys at the lower ATR band, and sells at the upper."),
        "bollinger": ("policies.daily.rules:Bollinger", "Buys under the lower band, and sells over the upper."),
        "trend-following": ("policies.daily.rules:TrendFollowing", "Buys a new high, with a trailing stop."),
        "turn-of-month": ("policies.daily.rules:TurnOfMonth", "Long for the days around each month's end."),
    }
)
STRATEGIES: "Catalogue[type[Strategy]]" = Catalogue(
    {
        **DAILY_RULES.lines,
        "arima": ("policies.daily.forecasters:Arima", "Long while an ARIMA model expects a higher close."),
        "xgboost": ("policies.daily.forecasters:XGBoost", "Long while boosted trees expect a higher close."),
        "a2c": ("policies.daily.reinforcement:A2C", "Reinforcement learning, by advantage actor-critic."),
        "ppo": ("policies.daily.reinforcement:PPO", "Reinforcement learning, by proximal policy optimisation."),
        "sac": ("policies.daily.reinforcement:SAC", "Reinforcement learning, by soft actor-critic."),
        "td3": ("policies.daily.reinforcement:TD3", "Reinforcement learning, by twin delayed DDPG."),
        "dqn": ("policies.daily.reinforcement:DQN", "Reinforcement learning, by a deep Q-network."),
        "alstm": ("policies.daily.networks:Alstm", "An LSTM with attention, over the last few days."),
        "informer": ("policies.daily.networks:Informer", "Informer's encoder, over the last few days."),
        "stocknet": ("policies.daily.networks:StockNet", "StockNet: a variational model of prices and documents."),
        "llm": ("policies.daily.llm:PlainTrader", "Asks the model for an action at each close."),
        "llm-cot": ("policies.daily.llm:ReasoningTrader", "Asks the model to reason, and then to act."),
        **AGENTS.lines,
        "recent-momentum": ("policies.daily.rules:RecentMomentum", "Long after a rise over the last few days."),
        "mean-reversion": ("policies.daily.rules:MeanReversion", "Long after a fall over the last few days."),
    }
)
# Each takes a `MarketObservation` and a `Random`, and returns a `policies.market.rules.Valuation`.
MARKET_RULES: Catalogue[Callable[..., Any]] = Catalogue(
    {
        "fundamental": ("policies.market.rules:fundamental", "Quotes the fundamental value."),
        "zero-intelligence": ("policies.market.rules:zero_intelligence", "Quotes any allowed price at random."),
        "trend-chaser": ("policies.market.rules:trend_chaser", "Expects the last move to go on, until near the end."),
        "noise": ("policies.market.rules:noise", "Quotes the last price, plus noise."),
    }
)
_BY_STUDY: dict[StudyName, tuple[Catalogue[Any], ...]] = {
    "intraday": (INTRADAY_RULES, AGENTS),
    "backtest": (STRATEGIES, INTRADAY_RULES),
    "market": (MARKET_RULES,),
}


def descriptions(study: StudyName) -> dict[str, str]:
    """One line on each built-in policy that a study takes, by name."""
    return {name: text for catalogue in _BY_STUDY[study] for name, (_, text) in catalogue.lines.items()}


def names(study: StudyName) -> list[str]:
    """The built-in policies that a study takes."""
    return list(descriptions(study))


def is_agent(policy: object) -> bool:
    return policy in AGENTS


def make_agent(name: str, arguments: Mapping[str, Any] | None) -> "Agent":
    """Build a published agent from its `--arg`s."""
    check_arguments(name, arguments)
    return AGENTS[name](**(arguments or {}))


def argument_names(policy: object) -> list[str]:
    """The `--arg`s of a built-in strategy or agent. Any other policy has none that are known."""
    return [field.name for field in fields(STRATEGIES[str(policy)])] if policy in STRATEGIES else []


def check_arguments(name: str, arguments: Mapping[str, Any] | None) -> None:
    if unknown := (arguments or {}).keys() - argument_names(name):
        raise unknown_name(f"argument of {name}:", min(unknown), argument_names(name))
