"""Who decides: built-in rules, users' code and language models."""
