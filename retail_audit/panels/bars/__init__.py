"""Reads price bars, and works out their exchange, time zone and timestamps."""
