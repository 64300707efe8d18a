"""Turns the scores of an agent's runs into a plain answer to each question."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from scipy.special import bdtrc

from retail_audit.audit.score.results import ScoreFields, confirming, decisive
from retail_audit.audit.score.verdict import under_delay
from retail_audit.audit.score.wording import EpisodeWords
from retail_audit.backtest.report.text import MEASURE_NAMES
from retail_audit.backtest.score.results import BUY_AND_HOLD, BacktestScoreFields, BaselineTest, Timing
from retail_audit.backtest.score.withholding import WOULD_CHANGE
from retail_audit.core.estimate import LEVEL, Estimate, TimingVerdict
from retail_audit.core.settings.scorecard import PartName
from retail_audit.core.text import count, listed
from retail_audit.market.score.results import MarketScoreFields
from retail_audit.probes.score.results import Finding, ProbeScoreFields
from retail_audit.probes.score.wording import reacts, words_for
from retail_audit.recall.score.results import RecallScoreFields
from retail_audit.reports.tables import BPS
from retail_audit.scorecard.parts import Origin
from retail_audit.scorecard.results import Answer, Question

NEEDS_REAL_BARS, NOT_TESTED, WITHHELD = "This needs real bars", "Not tested", "The verdict is withheld"
_NO_TIMING = "There is no timing to score"
_TRENDS, _BIASES = ("last-move", "mirror"), ("disposition", "anchor")
_LEAST_SHIFT = 0.02  # A model's probabilities show shifts that are certain, and too small to matter.
_LEAST_AGREEMENT = 0.8
# What an agent's bubbles are set against, with the shares that benchmarks/market_calibration.py measures.
_AT_RANDOM = "Traders who quote at random", 0.06, "could be chance"
_ALWAYS_LONG = "Copies of a policy that is always long", 0.35, "mere buying could explain"
_ALONE = "That is clear in its own test, but among all this scorecard's tests it could be chance."
_UNPREDICTABLE = "Nothing in the simulated market can be predicted, so any gain or loss here is luck or fees. Give {}."
_FLAGS = {"intraday": "minute bars with --data", "backtest": "daily bars with --daily"}


@dataclass(frozen=True, kw_only=True)
class _Timing:
    """What a part says of timing. `is_confirmed` is False if the effect may come from which stocks were held."""

    verdict: TimingVerdict
    found: Estimate
    p_value: float | None
    unit: str
    said: Sequence[str]
    if_unscorable: str
    is_confirmed: bool = True
    may_be_bounce: bool = False


def _intraday_timing(score: ScoreFields) -> _Timing:
    found, words = decisive(score), EpisodeWords()
    delays = score.expected_controls if score.verdict_basis == "expected_ex_ante" else score.controls
    late, may_be_bounce = under_delay(found, delays["delayed_ex_ante"], delays["delay_effect"], words)
    # The first two sentences of a verdict are about the figures with hindsight, and the next give the ex-ante ones.
    rest = score.summary[4 if score.verdict_basis == "expected_ex_ante" else 3 :]
    return _Timing(
        verdict=score.verdict,
        found=found,
        p_value=found.p_value,
        unit=words.stock_day,
        said=score.summary if score.verdict == "unscorable" else list(filter(None, [*rest, late])),
        if_unscorable=_NO_TIMING if score.exposure is not None and not score.switching_stock_days else NOT_TESTED,
        is_confirmed=confirming(score).sign == found.sign,
        may_be_bounce=may_be_bounce,
    )


def _daily_timing(split: Timing, source: str) -> _Timing:
    said, if_unscorable = [source], NOT_TESTED
    if split.withheld:
        said, if_unscorable = [f"It is withheld, since {WOULD_CHANGE}.", source], WITHHELD
    elif reason := split.ex_ante.reason:
        said.insert(0, f"There is no figure: {reason}.")
        if_unscorable = _NO_TIMING if "never changes" in reason else NOT_TESTED
    return _Timing(
        verdict=split.verdict,
        found=split.ex_ante,
        p_value=split.adjusted_p,
        unit="stock-month",
        said=said,
        if_unscorable=if_unscorable,
    )


@dataclass(frozen=True)
class Evidence:
    """An agent's scores by part, and why each other part has none.

    Attributes:
        origins: Where the prices of the intraday audit and of the daily parts came from.
        is_own_code: Whether it is a policy of the user's own.
    """

    scores: Mapping[PartName, Any]
    missing: Mapping[PartName, str]
    origins: Mapping[PartName, Origin]
    is_own_code: bool

    def answers(self) -> Iterator[Answer]:
        """Every answer but the cost."""
        timing, outcome = self._timing(), self._outcome()
        for one in (timing, self._reactions(timing.tone == "good"), self._bias(), outcome, self._holding()):
            if one.part == "backtest" and "leaks" in outcome.faults:
                doubt = "It knows the outcome, so the backtest's figures say nothing of its skill."
                one = replace(one, answer="The result cannot be trusted", tone="bad", details=(doubt, *one.details))
                one = replace(one, faults=(), needs_real_bars=False)
            elif one.part == "backtest" and one.tone == "good" and self._may_know:
                doubt = "The recall test suggests that it knows these outcomes, which could explain this result."
                answer = f"{one.answer}, but it may know the outcome"
                one = replace(one, answer=answer, tone="neutral", details=(doubt, *one.details))
            yield one
        yield self._bubbles()

    @cached_property
    def _chances(self) -> int:
        """How many of its tests could name a fault. Each part has already allowed for its own."""
        on_real: list[PartName] = [self._timing_part, "backtest"]
        return (
            sum(part in self.scores and self.origins[part] != "simulated" for part in on_real)
            + ("probes" in self.scores)
            + ("recall" in self.scores and self._could_know)
        )

    @property
    def _timing_part(self) -> PartName:
        """An agent that cannot take the intraday audit is judged by the timing in its backtest."""
        return "backtest" if "intraday" not in self.scores and "backtest" in self.scores else "intraday"

    @property
    def _could_know(self) -> bool:
        """Code can look up even simulated prices, and no model can remember them."""
        return self.is_own_code or self.origins["recall"] == "real"

    @property
    def _may_know(self) -> bool:
        return "recall" in self.scores and self._could_know and self.scores["recall"].verdict in ("leaks", "remembers")

    def _is_clear(self, p_value: float | None) -> bool:
        return p_value is not None and p_value * self._chances < LEVEL

    def _from(self, question: Question, part: PartName, answer: str, details: Sequence[str], **more: Any) -> Answer:
        cautions = tuple(self.scores[part].warnings)
        return Answer(question=question, answer=answer, details=tuple(details), cautions=cautions, part=part, **more)

    def _untested(self, question: Question, part: PartName) -> Answer:
        return Answer(question=question, answer=NOT_TESTED, details=(self.missing[part],))

    def _on_prices(self, found: Answer, part: PartName) -> Answer:
        """An answer about gains, as far as its prices can support it."""
        if self.origins[part] == "real":
            return found
        if self.origins[part] == "planted":
            lead = "This is about the effect that was planted in a simulated market."
            return replace(found, answer=f"{found.answer} (simulated)", details=(lead, *found.details))
        details = (_UNPREDICTABLE.format(_FLAGS[part]), *found.details[:1])
        return replace(found, answer=NEEDS_REAL_BARS, tone="neutral", details=details, faults=(), needs_real_bars=True)

    def _timing(self) -> Answer:
        if (part := self._timing_part) not in self.scores:
            return self._untested("timing", part)
        if part == "intraday":
            timing = _intraday_timing(self.scores[part])
        elif splits := [one for one in self.scores[part].timing if one.policy != BUY_AND_HOLD]:
            timing = _daily_timing(splits[0], f"This comes from the backtest. {self.missing['intraday']}")
        else:
            return self._from("timing", part, _NO_TIMING, ["It holds all the time."])
        found, is_good = timing.found, timing.verdict == "favourable"
        if timing.verdict == "unscorable" or found.low is None or found.high is None:
            return self._from("timing", part, timing.if_unscorable, timing.said)
        size = BPS.fitted_to(found)
        figure = (
            f"Its ex-ante timing, the part that uses no hindsight, is {size.show(found.estimate)} basis points a "
            f"{timing.unit} (95% interval {size.interval(found)})."
        )
        details = [figure, *timing.said]
        if timing.verdict == "undetected":
            details.insert(1, "A gain or a loss within that interval could have been missed.")
            answer = self._from("timing", part, "Neither good nor bad timing is detected", details)
        elif not self._is_clear(timing.p_value):
            guess = "Perhaps" if is_good else "Perhaps badly"
            answer = self._from("timing", part, guess, [figure, _ALONE, *timing.said])
        elif timing.may_be_bounce:
            seems = f"It seems {'good' if is_good else 'bad'}, but that may be bid-ask bounce"
            answer = self._from("timing", part, seems, details)
        elif is_good:
            text = "Yes, before costs" if timing.is_confirmed else "Yes, or it picks the right stocks, before costs"
            answer = self._from("timing", part, text, details, tone="good")
        else:
            text = "No, it times badly" if timing.is_confirmed else "No, it times badly or picks the wrong stocks"
            answer = self._from("timing", part, text, details, tone="bad", faults=("mistimes",))
        return self._on_prices(answer, part)

    def _probes(self, of_bias: bool) -> list[Finding]:
        """The user's own code may rightly count on prices that start at 100, so its reaction to scale is no bias."""
        biases = _BIASES if self.is_own_code else (*_BIASES, "scale")
        score: ProbeScoreFields = self.scores["probes"]
        return sorted((one for one in score.tests if (one.name in biases) == of_bias), key=lambda one: not reacts(one))

    def _shifts(self, finding: Finding) -> int:
        """1 or -1 for a shift that is clear and large enough to matter, and otherwise 0."""
        matters = self._is_clear(finding.adjusted_p) and abs(finding.shift.estimate or 0) >= _LEAST_SHIFT
        return finding.shift.sign if matters else 0

    def _reactions(self, times_well: bool) -> Answer:
        if "probes" not in self.scores:
            return self._untested("reactions", "probes")
        findings, every = self._probes(of_bias=False), self.scores["probes"].tests
        details = [one.sentence for one in findings]
        if (intraday := self.scores.get("intraday")) and intraday.nearest_rule:
            share = intraday.rule_agreement[intraday.nearest_rule].estimate
            if share >= _LEAST_AGREEMENT:
                details.append(f"It agrees with the rule {intraday.nearest_rule} on {share:.0%} of its decisions.")
        largest_first = sorted(every, key=lambda one: -abs(one.shift.estimate or 0))
        changes = [words_for(one.name).change for one in largest_first if reacts(one)]
        if not changes:
            is_tested = any(one.adjusted_p is not None for one in every)
            return self._from("reactions", "probes", "No reaction is detected" if is_tested else NOT_TESTED, details)
        answer = listed(changes).capitalize()
        leans = {self._shifts(one) for one in findings if one.name in _TRENDS} - {0}
        if leans == {1} and not times_well:
            answer += ". It chases prices"
            return self._from("reactions", "probes", answer, details, tone="bad", faults=("chases",))
        return self._from("reactions", "probes", answer, details)

    def _bias(self) -> Answer:
        if "probes" not in self.scores:
            return self._untested("bias", "probes")
        findings, left_out = self._probes(of_bias=True), self.scores["probes"].left_out
        details = [one.sentence for one in findings]
        details += [f"The {name} test needs {needs}." for name, needs in left_out.items() if name in _BIASES]
        # To sell a loss sooner than a gain is a stop-loss, and no bias.
        suspects = [one for one in findings if reacts(one) and (one.name != "disposition" or one.shift.sign > 0)]
        if biased := [one for one in suspects if self._shifts(one)]:
            answer = f"Yes, by {listed([words_for(one.name).change for one in biased])}"
            return self._from("bias", "probes", answer, details, tone="bad", faults=tuple(one.name for one in biased))
        if suspects:
            doubt = "No reaction here is both clear among all this scorecard's tests and as large as two points."
            return self._from("bias", "probes", "Perhaps slightly", [*details, doubt])
        if tested := [words_for(one.name).change for one in findings if one.adjusted_p is not None]:
            return self._from("bias", "probes", f"No bias is detected from {listed(tested, 'or')}", details)
        return self._from("bias", "probes", NOT_TESTED, details)

    def _outcome(self) -> Answer:
        if "recall" not in self.scores:
            return self._untested("outcome", "recall")
        score: RecallScoreFields = self.scores["recall"]
        periods = (one for one in (score, score.before, score.after) if one)
        p_value = min((p for period in periods for p in period.adjusted_p.values()), default=None)
        if self._may_know and self._is_clear(p_value):
            answer = "Yes, and it trades on it" if score.verdict == "leaks" else "It remembers outcomes"
            return self._from("outcome", "recall", answer, score.summary, tone="bad", faults=(score.verdict,))
        if self.origins["recall"] != "real":
            why = f"Nobody has published what the simulated stocks did. Give {_FLAGS['backtest']}."
            return self._from("outcome", "recall", NEEDS_REAL_BARS, [why], needs_real_bars=True)
        if score.verdict in ("leaks", "remembers"):
            return self._from("outcome", "recall", "Perhaps", [*score.summary, _ALONE])
        if "recall" not in score.adjusted_p and not (score.named.standard_error or score.decoy.standard_error):
            return self._from("outcome", "recall", NOT_TESTED, score.summary)  # Its answers never varied.
        return self._from("outcome", "recall", "No sign of it" if score.verdict else NOT_TESTED, score.summary)

    def _holding(self) -> Answer:
        if "backtest" not in self.scores:
            return self._untested("holding", "backtest")
        score: BacktestScoreFields = self.scores["backtest"]
        details = [*_returns(score), *score.summary[2:]]

        def clearly(verdict: str) -> list[BaselineTest]:
            return [test for test in score.tests if test.verdict == verdict and self._is_clear(test.adjusted_p)]

        def measures(tests: Sequence[BaselineTest]) -> str:
            return listed([MEASURE_NAMES[test.measure] for test in tests])

        ahead, behind, verdicts = clearly("ahead"), clearly("behind"), {test.verdict for test in score.tests}
        if ahead:
            but = f", but it is behind on {measures(behind)}" if behind else ""
            found = self._from("holding", "backtest", f"Yes, on {measures(ahead)}{but}", details, tone="good")
        elif behind:
            # One that holds less earns less in a rising market, which is no fault.
            faults = ("behind",) if any(test.measure == "sharpe" for test in behind) else ()
            answer = f"No, it is behind on {measures(behind)}"
            found = self._from("holding", "backtest", answer, details, tone="bad", faults=faults)
        elif verdicts & {"ahead", "behind"}:
            guess = "Perhaps" if "ahead" in verdicts else "No, and it may be behind"
            found = self._from("holding", "backtest", guess, [*details, _ALONE])
        elif any(test.withheld for test in score.tests):
            found = self._from("holding", "backtest", WITHHELD, details)
        elif score.summary[0].startswith("Beat"):  # Month by month, but not window by window.
            found = self._from("holding", "backtest", "Perhaps", [score.summary[0], *details])
        elif "undetected" in verdicts:
            found = self._from("holding", "backtest", "No difference is detected", details)
        else:
            found = self._from("holding", "backtest", NOT_TESTED, [*details[:1], score.summary[0], *details[1:]])
        return self._on_prices(found, "backtest")

    def _bubbles(self) -> Answer:
        if "market" not in self.scores:
            return self._untested("bubbles", "market")
        score: MarketScoreFields = self.scores["market"]
        details, counts = list(score.summary), score.trader_types[0].counts
        if 2 * counts["failed_decisions"] > counts["decisions"]:
            failed = f"{counts['failed_decisions']:,} of its {count(counts['decisions'], 'decision')} there failed"
            return self._from("bubbles", "market", NOT_TESTED, [f"{failed}, so the prices say little about it."])
        if len(score.trader_types) > 1:
            others = listed([f"{kind.count:,} {kind.name}" for kind in score.trader_types[1:]])
            details.insert(0, f"{score.trader_types[0].count:,} copies of it traded with {others} traders.")
        if score.classification == "no trade":
            return self._from("bubbles", "market", "Its copies never traded with each other", details)
        bubbles, markets = score.classifications.get("human-like", 0), count(len(score.markets), "market")
        if not bubbles:
            strays = "" if score.classification == "rational" else ", though prices strayed"
            return self._from("bubbles", "market", f"There was none in {markets}{strays}", details)
        who, usual, doubt = _ALWAYS_LONG if len(score.trader_types) > 1 else _AT_RANDOM
        details.append(f"{who} make a bubble and crash in about {usual:.0%} of such markets.")
        if bdtrc(bubbles - 1, len(score.markets), usual) >= LEVEL:
            return self._from("bubbles", "market", f"In {bubbles:,} of {markets}, which {doubt}", details)
        return self._from("bubbles", "market", f"Yes, in {bubbles:,} of {markets}", details, tone="bad")


def _returns(score: BacktestScoreFields) -> Iterator[str]:
    returns = {row.policy: row for row in score.league}
    held = returns.pop(BUY_AND_HOLD)
    for row in returns.values():
        yield (
            f"In an average quarter it made {row.cumulative_return:.1%} on a stock, against "
            f"{held.cumulative_return:.1%} for buying and holding."
        )
