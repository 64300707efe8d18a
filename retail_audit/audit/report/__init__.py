"""Shows an intraday score as text, tables, charts and a page."""
