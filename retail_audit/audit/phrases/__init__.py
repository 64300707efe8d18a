"""Reasons against outcomes: the phrases in a run's memos, and what followed them."""
