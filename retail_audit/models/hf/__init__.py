"""The `hf:` back end, which runs a transformers model in this process."""
