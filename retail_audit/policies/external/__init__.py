"""Agents outside this process: commands and URLs."""
