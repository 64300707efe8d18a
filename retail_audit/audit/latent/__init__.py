"""The latent channel: training it, and what an audit needs of it."""
