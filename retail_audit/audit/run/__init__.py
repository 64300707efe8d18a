"""Makes an intraday run, and opens one."""
