"""A market trader: retail-audit market --traders examples/contrarian_trader.py:trade=4 noise=16 --out runs/mine"""

import math

from retail_audit import MarketDecision, MarketObservation, Order


def trade(obs: MarketObservation, margin: float = 0.1) -> MarketDecision:
    """Bid under fundamental value and ask over it, as near as the band allows."""
    bid = min(math.floor(obs.fundamental_value * (1 - margin)), obs.highest_price)
    ask = max(math.ceil(obs.fundamental_value * (1 + margin)), obs.lowest_price)
    orders = []
    if obs.lowest_price <= bid <= obs.cash:
        orders.append(Order("buy", 1, bid))
    if obs.shares and ask <= obs.highest_price:
        orders.append(Order("sell", 1, ask))
    return MarketDecision(orders, forecasts=dict.fromkeys(obs.forecast_caps, float(obs.price)))
