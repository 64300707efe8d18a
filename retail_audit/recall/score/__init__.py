"""Scores a recall test."""
