"""The user's own Python code, run in this process."""
