"""From an intraday run's decisions to its estimates and verdict."""
