"""Market data: intraday and daily bars, agents' logs and the simulated markets."""
