"""Lays out a recall test's score, for a terminal and as a page."""
