"""Records, protocols, errors and seeds that every layer shares."""
