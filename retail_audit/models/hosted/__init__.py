"""The back ends that call a service: `openai:` and `anthropic:`."""
