"""From past prices to features, rule signals and forecasts."""
