"""Estimates from an experimental market."""
