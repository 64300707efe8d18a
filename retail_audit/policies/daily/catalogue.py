"""The daily strategies, by name."""

from retail_audit.policies.agents.catalogue import AGENTS
from retail_audit.policies.daily import forecasters, llm, reinforcement, rules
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
    "a2c": reinforcement.A2C,
    "ppo": reinforcement.PPO,
    "sac": reinforcement.SAC,
    "td3": reinforcement.TD3,
    "llm": llm.PlainTrader,
    "llm-cot": llm.ReasoningTrader,
    **AGENTS,
    "recent-momentum": rules.RecentMomentum,
    "mean-reversion": rules.MeanReversion,
}
