"""What `score`, `show` and `export` call for a market run. None of it needs a model or a trader's code."""

from retail_audit.market.run.export import export
from retail_audit.market.run.show import show
from retail_audit.market.score.score import score

__all__ = ["export", "score", "show"]
