"""The recall test: whether a model or a policy knows what prices did next."""
