"""The built-in strategies of the daily backtest."""
