"""Readers of what other people's agents logged."""
