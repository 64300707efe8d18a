"""The peers' side of backtest.py. It runs in their environment, on bars.parquet in the working folder.

python backtest_peers.py (finsaber | vectorbt) FIRST_YEAR LAST_YEAR
"""

import json
import sys
import time
from pathlib import Path

import pandas as pd

Timed = tuple[float, dict[str, float]]


def with_finsaber(years: range) -> Timed:
    """Its clock starts with the bars in memory, and it saves nothing."""
    import finsaber
    from finsaber.strategy import timing

    rules = {
        "buy-and-hold": timing.BuyAndHoldStrategy,
        "sma-cross": timing.SMACrossStrategy,
        "wma-cross": timing.WMAStrategy,
        "atr-band": timing.ATRBandStrategy,
        "bollinger": timing.BollingerBandsStrategy,
        "trend-following": timing.TrendFollowingStrategy,
        "turn-of-month": timing.TurnOfTheMonthStrategy,
    }
    bars = pd.read_parquet("bars.parquet").rename(columns={"adj_close": "adjusted_close"})
    days = {
        day.date(): {"price": rows.drop(columns="date").set_index("symbol").to_dict("index")}
        for day, rows in bars.groupby("date")
    }
    loader, returns, start = finsaber.FinsaberDataset(data=days), {}, time.perf_counter()
    for year in years:
        dates = {"date_from": f"{year}-01-01", "date_to": f"{year + 1}-01-01"}  # Its end is left out.
        quiet = {"setup_name": "benchmark", "save_results": False, "silence": True}
        engine = finsaber.FINSABERBt({"data_loader": loader, "tickers": list(bars.symbol.unique()), **dates, **quiet})
        for name, rule in rules.items():
            for symbol, figures in engine.run_iterative_tickers(rule).items():
                returns[f"{name} {symbol} {year}"] = figures["total_return"]
    return time.perf_counter() - start, returns


def with_vectorbt(years: range) -> Timed:
    """The best of three, after a pass in which it compiles."""
    import vectorbt

    def once() -> Timed:
        start, returns = time.perf_counter(), {}
        bars = pd.read_parquet("bars.parquet").pivot(index="date", columns="symbol")
        fast, slow = (bars["close"].vbt.rolling_mean(length) for length in (10, 20))
        crosses = fast.vbt.crossed_above(slow), fast.vbt.crossed_below(slow)
        for year in map(str, years):
            orders = (signal.loc[year].shift(fill_value=False) for signal in crosses)
            terms = {"price": bars["open"].loc[year], "init_cash": 100_000, "size_granularity": 1, "freq": "1D"}
            held = vectorbt.Portfolio.from_signals(bars["close"].loc[year], *orders, **terms)
            for figure in (held.sharpe_ratio, held.sortino_ratio, held.max_drawdown, held.annualized_volatility):
                figure()
            returns |= {f"sma-cross {symbol} {year}": gain for symbol, gain in held.total_return().items()}
        return time.perf_counter() - start, returns

    once()
    return min((once() for _ in range(3)), key=lambda result: result[0])


if __name__ == "__main__":
    peer, first, last = sys.argv[1:]
    result = {"finsaber": with_finsaber, "vectorbt": with_vectorbt}[peer](range(int(first), int(last) + 1))
    Path(f"{peer}.json").write_text(json.dumps(result))
