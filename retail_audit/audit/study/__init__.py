"""Runs a grid of intraday conditions on one sample, and compares them."""
