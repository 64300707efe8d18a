"""The controls of an intraday score. The JSON, the terminal, the report and its chart all loop over `CONTROLS`.

To add one, write a function from `Decisions` to a `Statistic` in bps per stock-day, and give it a line here.
"""

from collections.abc import Callable
from dataclasses import dataclass

from retail_audit.controls import delay, shuffles
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.statistic import Statistic


@dataclass(frozen=True)
class Control:
    """A figure that the policy's timing is compared with.

    Attributes:
        name: Its key in `Score.controls` and in the JSON.
        label: Its row in tables and charts. {day}, {date} and {stock_day} are filled in, since episodes may be weeks.
        statistic: Computes it. It may return text instead, which says why it cannot.
        needs: What the sample lacks when the statistic is undefined. It is filled in like `label`.
        indented: Whether its row belongs to the one above.
    """

    name: str
    label: str
    statistic: Callable[[Decisions], Statistic | str]
    needs: str = "a {stock_day} with a switch"
    indented: bool = False


_DELAY_NEEDS = "two {date}s, and both actions before the last step"

DELAY_CONTROLS = (
    Control("undelayed_ex_ante", "Ex-ante without the last step", delay.on_time, _DELAY_NEEDS),
    Control("delayed_ex_ante", "the same, traded {delay} late", delay.a_minute_late, _DELAY_NEEDS, indented=True),
    Control("delay_effect", "what the delay changes", delay.effect, _DELAY_NEEDS, indented=True),
)
CONTROLS = (
    Control("complement", "The opposite actions", shuffles.complement),
    Control("shuffle_global", "Shuffled across all {stock_day}s", shuffles.shuffle_global, "a second {stock_day}"),
    Control("shuffle_same_date", "Shuffled within each {date}", shuffles.shuffle_same_date, "two stocks on a {date}"),
    Control("shuffle_within_day", "Shuffled in time (zero by design)", shuffles.shuffle_within_day),
    Control("matched_random", "Policy minus random, at the same exposure", shuffles.matched_random),
    *DELAY_CONTROLS,
)
