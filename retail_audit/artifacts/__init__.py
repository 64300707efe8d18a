"""The run archive."""
