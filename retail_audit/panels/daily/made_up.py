"""The simulated market's documents. They are drawn without a look at any price."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Array
from retail_audit.core.bars import DailyBars
from retail_audit.core.seeds import derive_seed
from retail_audit.panels.daily.market import DOCUMENT_COLUMNS

_NEWS_CHANCE = 0.1  # For each stock and day.
_MACRO_EVERY, _QUARTER = 21, 63  # Trading days.
_FILINGS = ("Sales rose and costs held steady.", "Sales fell and costs rose.", "Sales and costs changed little.")
_TEXTS = {
    "news": (
        "The company wins a large order.",
        "The company opens a second factory.",
        "An analyst raises her estimate of the company's profit.",
        "An analyst cuts his estimate of the company's profit.",
        "The company recalls a product.",
        "The company loses a customer to a rival.",
        "The company names a new head of finance.",
        "The company moves its head office.",
    ),
    "10-Q": _FILINGS,
    "10-K": _FILINGS,
    "macro": (
        "The central bank holds its rate.",
        "The central bank raises its rate.",
        "The central bank cuts its rate.",
        "Consumer prices rise faster than expected.",
        "Consumer prices rise more slowly than expected.",
    ),
}
_TITLES = {"news": "news", "10-Q": "quarterly report", "10-K": "annual report", "macro": "economic news"}


def made_up_documents(stocks: Mapping[str, DailyBars], days: Array, seed: int) -> pd.DataFrame:
    """Each has a date and no time, so it is visible from the next session."""
    random = np.random.default_rng(derive_seed(seed, "daily market", "documents"))
    drawn = [("", "macro", days[::_MACRO_EVERY])]
    for symbol, bars in stocks.items():
        filed = bars.dates[random.integers(_QUARTER) :: _QUARTER]
        annual = np.arange(len(filed)) % 4 == 0
        news = bars.dates[random.random(len(bars)) < _NEWS_CHANCE]
        drawn += [(symbol, "news", news), (symbol, "10-K", filed[annual]), (symbol, "10-Q", filed[~annual])]
    rows = [
        (symbol, kind, f"Made-up {_TITLES[kind]}: {_TEXTS[kind][pick]}")
        for symbol, kind, dates in drawn
        for pick in random.integers(len(_TEXTS[kind]), size=len(dates)).tolist()
    ]
    published = np.concatenate([dates for _, _, dates in drawn])
    visible = np.append(days, days[-1] + 1)[days.searchsorted(published, side="right")]
    items = pd.DataFrame(rows, columns=DOCUMENT_COLUMNS[:3])
    items = items.assign(published=published.astype(str), visible=visible.astype("datetime64[s]"))
    return items[published < days[-1]].sort_values("visible", kind="stable", ignore_index=True)
