"""The daily strategies, by name."""

from retail_audit.policies.agents.catalogue import AGENTS
from retail_audit.policies.daily import baselines, forecasters, rules
from retail_audit.policies.daily import llm as trader
from retail_audit.policies.daily import reinforcement as learners
from retail_audit.policies.daily.base import Strategy

RULES: dict[str, type[Strategy]] = {
    "buy-and-hold": rules.BuyAndHold,
    "sma-cross": rules.SmaCross,
    "wma-cross": rules.WmaCross,
    "atr-band": rules.AtrBand,
    "bollinger": rules.Bollinger,
    "trend-following": rules.TrendFollowing,
    "turn-of-month": rules.TurnOfMonth,
}
STRATEGIES: dict[str, type[Strategy]] = {
    **RULES,
    "arima": forecasters.Arima,
    "xgboost": forecasters.XGBoost,
    "a2c": learners.A2C,
    "ppo": learners.PPO,
    "sac": learners.SAC,
    "td3": learners.TD3,
    "llm": trader.PlainTrader,
    "llm-cot": trader.ReasoningTrader,
    **AGENTS,
    "recent-momentum": baselines.RecentMomentum,
    "mean-reversion": baselines.MeanReversion,
}
