"""From a backtest's orders to its returns, tests and caveats."""
