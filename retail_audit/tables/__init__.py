"""Reads any user's table, with no knowledge of markets. `tables.read` is the way in."""
