"""The intraday panel: one row of prices for each stock on each date."""
