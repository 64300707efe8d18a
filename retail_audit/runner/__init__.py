"""Steps episodes in batches and archives each decision as it finishes."""
