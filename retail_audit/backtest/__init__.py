"""The daily backtest: long windows, many stocks, and only what was known at the time."""
