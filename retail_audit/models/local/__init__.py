"""What local back ends share, and the `vllm:` back end."""
