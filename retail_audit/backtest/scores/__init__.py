"""What a backtest earned, whether that beat buy-and-hold, and the report on both."""
