"""From an observation to a prompt."""
