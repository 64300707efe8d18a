"""Makes a market's run, and opens one."""
