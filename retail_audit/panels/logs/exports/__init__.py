"""Tables as brokers and backtesters export them: their layouts, their other columns, and their money."""
