"""From a market's rounds to its measures of bubbles, forecasts and traders."""
