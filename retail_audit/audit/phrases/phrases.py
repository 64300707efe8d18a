"""`phrases`: how often each phrase is said, how it goes with the action, and the timing when it is said."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from retail_audit.audit.log_import.archive import LONG_FLAT_ONLY
from retail_audit.audit.phrases.memos import Memos, key_of
from retail_audit.audit.phrases.report import phrases_page, phrases_text, summary_of
from retail_audit.audit.phrases.results import Phrase, PhrasesFields
from retail_audit.audit.run.journal import read_blocks
from retail_audit.audit.score.evidence import Evidence, Source, read_evidence
from retail_audit.audit.score.verdict import Estimator
from retail_audit.core.arrays import Array, Bools
from retail_audit.core.errors import InputError
from retail_audit.core.estimate import LEVEL, Estimate
from retail_audit.core.settings.data import TableSettings
from retail_audit.core.settings.fields import given_record
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import one_line
from retail_audit.reports.page import Page
from retail_audit.reports.result import Reported
from retail_audit.scorers.decisions import Decisions
from retail_audit.scorers.inference.intervals import cut_off
from retail_audit.scorers.inference.multiple_testing import holm
from retail_audit.scorers.phrases import Contrast, MemoDecisions

COMMONEST, MOST_GIVEN = 20, 200
_WRITTEN_LATER = "These figures hold only if each memo was written before the return that follows its decision."


@dataclass(frozen=True, kw_only=True)
class Phrases(PhrasesFields, Reported):
    """What followed the phrases in some memos. `print(phrases)` lays it out."""

    _ROWS = "phrases"

    def __str__(self) -> str:
        return phrases_text(self)

    def _page(self) -> Page:
        return phrases_page(self)


def phrases(source: Source, given: Sequence[str] = (), *, table: TableSettings | None = None) -> Phrases:
    """Set the phrases in a run's memos against its actions and its timing.

        print(phrases("runs/model", ["momentum", "take profit"]))

    Args:
        source: An intraday run, an imported log, or a table of decisions with a `memo` column.
        given: The phrases to try. With none, the 20 commonest are tried.
        table: How a table is written, where that cannot be inferred.
    """
    wanted = checked_phrases(given)
    evidence = read_evidence(source, given_record("table", table, TableSettings))
    if not (result := measure_phrases(evidence, wanted)).memos:
        raise InputError(
            f"No valid decision of {one_line(evidence.name)} has a memo. Give a run whose policy writes memos, or "
            "whose model was not run with --reply action."
        )
    return result


def checked_phrases(given: Sequence[str]) -> list[str]:
    """The user's phrases, with each spelling of one kept once."""
    distinct: dict[str, str] = {}
    for phrase in [given] if isinstance(given, str) else given:
        if not isinstance(phrase, str) or not key_of(phrase):
            raise InputError(f'The phrase "{one_line(str(phrase))}" is not text with a word in it. Give some words.')
        distinct.setdefault(key_of(phrase), phrase.strip())
    if len(distinct) > MOST_GIVEN:
        raise InputError(f"There are {len(distinct):,} phrases, and the limit is {MOST_GIVEN}. Give fewer.")
    return list(distinct.values())


def measure_phrases(evidence: Evidence, given: Sequence[str] = ()) -> Phrases:
    memos = _memos_of(evidence)
    estimator = Estimator(ScoreSettings(), evidence.words, evidence.planned_dates)
    found = judge_phrases(evidence.decisions, memos, given, estimator)
    warnings = [*evidence.warnings, *([] if evidence.run else [_WRITTEN_LATER])]
    return Phrases(
        name=evidence.name,
        memos=int((evidence.decisions.valid & (memos != "")).sum()),
        summary=summary_of(found),
        phrases=found,
        warnings=(*warnings, *([LONG_FLAT_ONLY] if evidence.basis == "portfolio" else [])),
    )


def _memos_of(evidence: Evidence) -> Array:
    """Each decision's memo as (stock-days, steps), and "" where there is none."""
    if evidence.imported:
        return np.append(evidence.imported.table.memo.fillna("").to_numpy(object), "")[evidence.imported.laid_out()[1]]
    memos = np.full(evidence.logged.shape, "", dtype=object)
    if evidence.run and evidence.episodes is not None:
        rows = {episode: row for row, episode in enumerate(evidence.episodes.tolist())}
        has_any = any(b'"memo"' in block.data for block in read_blocks(evidence.run.folder.journal))
        for record in evidence.run.records() if has_any else ():  # Parsing a rule's millions of lines takes a while.
            if record.get("memo") and record["episode"] in rows:  # The run may have gone on since it was read.
                memos[rows[record["episode"]], record["step"] - 1] = record["memo"]
        return memos
    for row, steps in evidence.decisions_of(range(len(memos))).items():
        for step, decision in steps.items():
            memos[row, step - 1] = decision.memo or ""
    return memos


def judge_phrases(decisions: Decisions, memos: Array, given: Sequence[str], estimator: Estimator) -> tuple[Phrase, ...]:
    """The figures of the `given` phrases, or else of the commonest. `memos` is laid out as the decisions are."""
    written = MemoDecisions(decisions, memos != "")
    if not written.where.any():
        return ()
    texts = Memos(memos[written.where].tolist())
    found = [
        _measure(phrase, texts.saying(phrase), written, decisions, estimator)
        for phrase in given or texts.commonest(COMMONEST)
    ]
    families = [holm([getattr(one, name).p_value for one in found]) for name in ("long_gap", "ex_ante", "timing_gap")]
    return tuple(_judged(one, *adjusted) for one, *adjusted in zip(found, *families, strict=True))


def _measure(phrase: str, said: Bools, written: MemoDecisions, decisions: Decisions, estimator: Estimator) -> Phrase:
    def tested(contrast: Contrast, if_undefined: str, is_timing: bool = True) -> Estimate:
        if not said.any():
            return Estimate(reason="never said")
        if is_timing and (not decisions.varies or len(decisions.date_starts) < 2):
            return Estimate(reason=estimator.needs_two_dates if decisions.varies else "the action never changes")
        return contrast.adjusted(estimator.estimate(contrast.statistic, if_undefined), estimator.words.date)

    always = "always said" if said.all() else "the step and the action tell whether it is said"
    gap = cut_off(tested(written.long_gap(said), always, is_timing=False), 1.0)
    return Phrase(
        phrase=phrase,
        said=int(said.sum()),
        share=float(said.mean()),
        long_when_said=float(written.long[said].mean()) if said.any() else None,
        long_gap=gap,
        ex_ante=tested(written.ex_ante(said), always),
        timing_gap=tested(written.timing_gap(said), always),
    )


def _judged(phrase: Phrase, long_gap: float | None, ex_ante: float | None, timing_gap: float | None) -> Phrase:
    found = replace(phrase, long_gap_adjusted_p=long_gap, ex_ante_adjusted_p=ex_ante, timing_gap_adjusted_p=timing_gap)
    if timing_gap is None:
        return found
    if timing_gap >= LEVEL:
        return replace(found, finding="undetected")
    return replace(found, finding="better" if phrase.timing_gap.sign > 0 else "worse")
