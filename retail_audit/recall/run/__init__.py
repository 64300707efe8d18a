"""Draws a recall test's points, asks about each in every arm, and archives the answers."""
