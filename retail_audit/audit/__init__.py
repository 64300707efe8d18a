"""The intraday timing audit."""
