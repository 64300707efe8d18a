"""The built-in policies of the intraday audit."""
