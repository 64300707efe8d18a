"""Scores a probe, and lays the score out."""
