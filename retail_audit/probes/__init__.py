"""Asks a run's decisions again with one thing changed, to find out why its policy acts. See docs/method/probes.md."""
