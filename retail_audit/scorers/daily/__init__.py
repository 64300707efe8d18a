"""Estimates from daily returns."""
