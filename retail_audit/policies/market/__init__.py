"""The traders of the experimental market."""
