"""The call auction, and the state of one market."""
