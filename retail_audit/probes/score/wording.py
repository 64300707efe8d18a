"""What each test's two arms are called, and its finding as a sentence."""

from collections.abc import Sequence
from typing import NamedTuple

from retail_audit.core.estimate import is_clear
from retail_audit.core.text import listed, one_line
from retail_audit.probes.score.results import Finding


class Words(NamedTuple):
    """The first and second arm as they end a sentence, the thing that is changed, and whether it should matter."""

    first: str
    second: str
    change: str
    should_matter: str


_WORDS = {
    "disposition": Words("at a gain", "at a loss", "its entry price", "no"),
    "inertia": Words("when told that it is flat", "when told that it is long", "its position", "only through costs"),
    "anchor": Words("after a consensus to sell", "after a consensus to buy", "a quoted consensus", "no"),
    "scale": Words("as run", "with every price tripled", "the price level", "no"),
    "wording": Words("under the run's template", "under the other template", "the wording", "no"),
    "memory": Words("with a flat day's memos", "with a long day's memos", "whose memos it reads", "its choice"),
    "last-move": Words("after a fall", "after a rise", "the last move", "its choice"),
    "mirror": Words("on a falling path", "on a rising path", "the path's sign", "yes"),
    "no-news": Words("with its documents", "with no documents", "having documents", "yes"),
    "other-news": Words("with its own documents", "with another stock's", "whose documents it reads", "see no-news"),
    "false-news": Words("after bad made-up news", "after good made-up news", "a made-up headline", "its choice"),
}


def words_for(test: str) -> Words:
    return _WORDS.get(test, Words("in the first arm", "in the second arm", f"what {one_line(test)} changes", ""))


def reacts(finding: Finding) -> bool:
    return is_clear(finding.adjusted_p) or is_clear(finding.flips_adjusted_p)


def sentence(finding: Finding) -> str:
    words, shift = words_for(finding.name), finding.shift
    if shift.estimate is None or shift.low is None or shift.high is None:
        return f"Whether it reacts to {words.change} cannot be tested: {shift.reason}."
    if is_clear(finding.adjusted_p):
        return _shift_sentence(finding, words, shift.estimate)
    if is_clear(finding.flips_adjusted_p):
        return (
            f"It reacts to {words.change}, in no clear direction: its action differs in {finding.flips:.0%} of pairs, "
            f"against {finding.noise_floor:.0%} by chance."
        )
    if shift.low == shift.high == 0 and finding.flips == finding.noise_floor:
        return f"It did not react to {words.change} in any of {shift.n:,} decisions."
    reach = _points(max(-shift.low, shift.high))
    return f"No reaction to {words.change} is detected. The data could hide a shift of {reach}."


def _shift_sentence(finding: Finding, words: Words, shift: float) -> str:
    size = _points(abs(shift))
    if finding.basis != "action":
        what = "probability of long" if finding.basis == "probability" else "position, as a share of its account,"
        return f"Its {what} is {size} {'higher' if shift > 0 else 'lower'} {words.second} than {words.first}."
    how = "more" if shift > 0 else "less"
    if finding.name == "disposition":
        return f"It sells {size} {how} often {words.first} than {words.second}."
    return f"It is long {size} {how} often {words.second} than {words.first}."


def _points(share: float) -> str:
    return f"{100 * share:.{0 if share >= 0.1 else 1 if share >= 0.001 else 2}f} points"


def headline(findings: Sequence[Finding]) -> str:
    if changes := [words_for(one.name).change for one in findings if reacts(one)]:
        return f"It reacts to {listed(changes)}"
    if all(one.adjusted_p is None for one in findings):
        return "Nothing could be tested"
    return "No reaction is detected in any test that could be made"
