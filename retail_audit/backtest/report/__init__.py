"""Shows a backtest's score as text, tables, charts and a page."""
