"""From arrays of actions and returns to estimates."""
