"""The terms of art on a report, and where on a page each is to be explained. To add one, add a line to `TERMS`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from retail_audit.reports.page import Block, Chart, Definitions, Details, Exhibit, Page, SideBySide
from retail_audit.reports.tables import Listing, Table

_LONGEST_CELL = 60  # A longer one is a memo or a reply, and not our own words.


class Term(NamedTuple):
    """A term, with the pattern of its uses, and that of any sentence in which a report explains it by itself."""

    name: str
    meaning: str
    used: str
    explained: str = ""


# fmt: off
TERMS = (
    Term("Policy", "whatever makes the decisions: a rule, a language model or an agent.", r"polic(y|ies)"),
    Term("Long and flat", "holding the stock, and holding cash in its place.",
         r"(?<!too )(?<!how )(?<!as )long|flat"),
    Term("Short", "a position that gains when the price falls.", r"shorts|(% |both |held )short"),
    Term("Stock-day", "one stock on one trading day.", r"stock-days?", r"stock-(day|week|month) is one"),
    Term("Window", "one period of a backtest, such as a year, which starts afresh in cash.", r"windows?(?!=)"),
    Term("bps", "basis points. One is 0.01%.", r"bps", r"basis point \(bps\)|bps \(0\.01%\)"),
    Term("pts", "percentage points. From 50% to 55% is 5 pts.", r"pts", r"percentage points \(pts\)"),
    Term("95% interval", "the values that the data leave plausible. A gain or a gap whose interval includes zero "
         "could be luck.", r"95% intervals?"),
    Term("Adverse and favourable", "clearly worse, or clearly better, than luck would give.", r"adverse|favourable"),
    Term("Undetected", "the data cannot tell the result from luck. That does not show that there is no effect.",
         r"undetected"),
    Term("Unscorable", "the decisions cannot support a test, as when there are too few or they never change.",
         r"unscorable"),
    Term("Withheld", "no verdict is given, since something missing or assumed could change it.", r"withheld"),
    Term("Timing alpha", "what a policy earned beyond holding its own average position throughout. It is the measure "
         "of the RetailAgent paper, and includes hindsight.",
         r"timing alpha|paper's measure", r"Timing alpha (is what|compares)"),
    Term("Hindsight", "the part of timing alpha that comes from judging each action against an average that includes "
         "later ones. Nobody could earn it.", r"hindsight", r"hindsight: the|figure is hindsight|Hindsight is what"),
    Term("Ex-ante timing", "timing alpha without its hindsight. It uses only what was known at each decision.",
         r"ex-ante", r"ex-ante part (uses|is the rest)|The rest, the ex-ante part|Ex-ante (timing )?is (timing|that)"),
    Term("Expected ex-ante", "ex-ante timing of the chance with which each action was drawn, which has less noise.",
         r"expected ex-ante", r"chance with which each action was drawn"),
    Term("Hedged", "with the mean return of the other stocks at that time taken off.", r"hedged", r"Hedging takes"),
    Term("Switch", "a change from long to flat, or back.",
         r"switch(es|ing)?(?! timing)", r"switch between long and flat"),
    Term("Switch timing", "timing that compares each position only with the earlier ones of the same episode, so it "
         "has no hindsight.", r"switch timing", r"Switch timing compares"),
    Term("Entry and exit", "a change from flat to long, and from long to flat.", r"entries and exits"),
    Term("Exposure", "how much is invested on average: the share of decisions that are long, or of an account.",
         r"exposure", r"Exposure: long in"),
    Term("Control", "a figure to hold the timing against, such as that of the same actions shuffled.", r"controls"),
    Term("The opposite actions", "long wherever the policy was flat, and flat wherever it was long.",
         r"the opposite actions"),
    Term("Long-only return", "the sum of the returns over the steps spent long.", r"long-only return"),
    Term("IC", "the information coefficient: the rank correlation of action and next return, across stocks.",
         r"(?-i:IC)", r"IC is the rank"),
    Term("Open profit", "what the position has gained since it was bought.", r"open profit"),
    Term("Disposition effect", "the habit of selling winners sooner than losers.", r"disposition effect"),
    Term("Nearest rule", "the built-in rule whose actions agree with the policy's most often.", r"nearest rule"),
    Term("Bid-ask bounce", "the flicker between buying and selling prices, which can pass for timing.",
         r"bid-ask bounce", r"bounce, the flicker"),
    Term("Placebo market", "the same prices with a random sign on each move, which leaves nothing to predict.",
         r"placebo market", r"placebo market gives"),
    Term("GBDT-38 and GRU", "boosted trees on 38 features of past prices, and a recurrent neural network.",
         r"GBDT-38|GRU"),
    Term("Failed decision", "one with no usable answer. It is counted, and never taken as flat.",
         r"(?-i:Failed)|(decisions|answers?) failed|failed decisions?", r"never count as flat"),
    Term("P(long)", "the probability that the policy gave to being long.", r"P\(long"),
    Term("Condition", "a policy or model, with the settings that it is run under.", r"conditions?"),
    Term("Repeat", "the same run again, with other random choices.", r"repeats"),
    Term("Horizon", "the minutes between decisions.", r"horizon(?==)|(by|and) horizon(?=,)"),
    Term("Active part", "what an agent's choices added to the account, before fees. The passive part is what its "
         "usual exposure to the market gave.", r"active part|active \(", r"active part is what|Active: its"),
    Term("Fill", "a quantity that was bought or sold, at its own price.", r"fills|fill prices?|each fill"),
    Term("Break-even cost", "the cost of a trade at which the gain would be gone.", r"break-even cost"),
    Term("p", "how often luck alone would give a figure at least this far from zero. Below 0.05 counts as clear.",
         r"(?<!adjusted )(?-i:p)(?![(\w])"),
    Term("Adjusted p", "how often luck alone would give so clear a figure in any of these tests. Below 0.05 counts "
         "as clear.", r"adjusted p"),
    Term("Holm's method", "it raises each p-value to allow for the number of tests.", r"Holm's"),
    Term("n", "how many cases a figure rests on.", r"(?<![\\/])(?-i:n)(?!/)", r"(over|asks|own) n "),
    Term("Jackknife", "a way to measure noise, by leaving out one group of related cases at a time.", r"jackknife"),
    Term("Bootstrap", "a way to measure noise, by drawing groups of related cases again at random.", r"bootstrap"),
    Term("Always-valid", "of an interval: still right if the run stopped because of what it showed.", r"always-valid"),
    Term("Buy-and-hold", "buying at the start of a window, and keeping the stock to its end.", r"buy-and-hold"),
    Term("Conventions", "the rules by which orders are filled and figures are worked out.", r"conventions"),
    Term("Sharpe ratio", "the mean return above cash, divided by its standard deviation, and scaled to a year. A "
         "pooled one takes all days as one sample.", r"Sharpe"),
    Term("Sortino ratio", "like the Sharpe ratio, but divided by the deviation of the losses alone.", r"Sortino"),
    Term("Calmar ratio", "the yearly return, divided by the size of the largest drawdown.", r"Calmar"),
    Term("Drawdown", "a fall from an earlier peak. A table gives the largest.", r"drawdowns?"),
    Term("Volatility", "the standard deviation of returns, scaled to a year.", r"volatility"),
    Term("Regime", "a bull, bear or sideways year, by how much the market gained or lost.", r"regimes?"),
    Term("Alpha and beta", "beta is how far something moves with the market, and alpha is its return beyond that.",
         r"yearly alpha|betas?"),
    Term("Delisted", "the stock's prices ended before the window did.", r"delisted"),
    Term("Fundamental value", "what a share is worth if it is kept to the end: its expected dividends and its final "
         "value, allowing for interest.", r"fundamental value"),
    Term("Limit price", "the most that a buyer will pay, or the least that a seller will take.", r"limit price"),
    Term("Newey-West", "a standard error that allows for errors that follow one another.", r"Newey-West"),
    Term("SD, Q1 and Q3", "the standard deviation, and the values with a quarter and three quarters below them.",
         r"(?-i:SD|Q1)"),
    Term("Arm", "one of the versions in which the same question is asked.", r"arms?", r"its arms|named arm shows"),
    Term("Covariance", "how far two things move together. Zero means not at all.", r"covariance"),
)
# fmt: on


def with_definitions(page: Page) -> Page:
    """The page with each term explained after the block that first uses it, unless that section does so itself."""
    left = list(TERMS)

    def first_used(texts: Sequence[str]) -> list[list[tuple[str, str]]]:
        whole = "\n".join(texts)
        left[:] = [term for term in left if not (term.explained and re.search(term.explained, whole))]
        found = []
        for text in texts:
            new = _used_in(text, left)
            new = _used_in("\n".join([text, *(term.meaning for term in new)]), left)
            left[:] = [term for term in left if term not in new]
            found.append([(term.name, term.meaning) for term in new])
        return found

    [opening] = first_used(["\n".join([page.subtitle, page.headline, *page.opening, *page.warnings])])
    sections = []
    for section in page.sections:
        waiting, *used = first_used([section.title, *("\n".join(_words(block)) for block in section.blocks)])
        blocks: list[Block] = []
        for block, new in zip(section.blocks, used, strict=True):
            blocks += [block, Definitions(waiting + new)] if waiting or new else [block]
            waiting = []
        sections.append(replace(section, blocks=blocks))
    return replace(page, sections=sections, definitions=opening)


def _used_in(text: str, terms: Sequence[Term]) -> list[Term]:
    return [term for term in terms if re.search(rf"\b(?:{term.used})(?!\w)", text, re.IGNORECASE)]


def _words(block: Block | Chart) -> Iterator[str]:
    """What a block says, apart from its figures and any long text that it quotes."""
    if isinstance(block, str):
        yield block
    elif isinstance(block, Table):
        yield from (*block.header(), block.note, *(f"{row.label} {row.unit.suffix}" for row in block.rows))
    elif isinstance(block, Listing):
        cells = (cell for row in block.rows for cell in row if isinstance(cell, str) and len(cell) <= _LONGEST_CELL)
        yield from (block.title, *block.columns, *cells)
    elif isinstance(block, Exhibit):
        yield from (block.title, *block.listing.columns)
    elif isinstance(block, SideBySide):
        yield from (title for title, _ in block.texts)
    elif isinstance(block, Chart):
        yield block.title
    elif not isinstance(block, Definitions):
        yield from (words for part in (block.tables if isinstance(block, Details) else block) for words in _words(part))
