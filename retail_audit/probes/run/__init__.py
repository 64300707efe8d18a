"""Makes a probe's run, and reads it back."""
