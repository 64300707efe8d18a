"""Builds FinHEAR's knowledge base from a folder of texts."""
