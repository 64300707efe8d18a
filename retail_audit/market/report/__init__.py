"""Shows a market's score as text, charts and a page."""
