"""Makes a backtest's run, and opens one."""
