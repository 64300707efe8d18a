"""What `score`, `show` and `export` call for a market run. None of it needs a model or a trader's code."""

from retail_audit.market.exporting import export
from retail_audit.market.scoring import score
from retail_audit.market.transcript import show

__all__ = ["export", "score", "show"]
