"""Runs the backtests in a study file, and sets them side by side."""
