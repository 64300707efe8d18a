"""From an observation to a prompt or a chart."""
