"""Intervals, tests of significance and power."""
