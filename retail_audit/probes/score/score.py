"""`score` for a probe: each test's shift, and its flips beside the noise floor."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from retail_audit.artifacts.manifest import asking_warnings
from retail_audit.artifacts.unattributed import with_unattributed
from retail_audit.core.arrays import Array, Floats
from retail_audit.core.estimate import Estimate
from retail_audit.core.files import FilePath
from retail_audit.core.settings.intraday import ScoreSettings
from retail_audit.core.text import count, one_line
from retail_audit.probes.run.archive import Answers, PlannedTest, ProbeRun
from retail_audit.probes.score.report import Pair, score_page, score_text
from retail_audit.probes.score.results import Finding, ProbeScoreFields
from retail_audit.probes.score.wording import headline, reacts, sentence
from retail_audit.reports.result import Reported, publish
from retail_audit.reports.write import Destination
from retail_audit.scorers import shifts
from retail_audit.scorers.inference.intervals import estimate, without_interval
from retail_audit.scorers.inference.multiple_testing import holm

_LEAST_DATES, _LEAST_DECISIONS = 4, 10
_MANY_FAILED = 0.05
_SHOWN = 2  # Pairs of each test.


@dataclass(frozen=True, kw_only=True)
class ProbeScore(ProbeScoreFields, Reported):
    """A probe's results. `print(score)` lays them out."""

    _ROWS = "tests"

    def __str__(self) -> str:
        return score_text(self)


def score(
    path: FilePath, settings: ScoreSettings, *, report: Destination = None, export_to: Destination = None
) -> ProbeScore:
    """Score a probe's answers so far. `retail_audit.score` explains the arguments."""
    run = ProbeRun.open(path)
    answers, tests = Answers(run), run.identity.tests
    findings = judged([_finding(run, answers, test, settings) for test in tests])
    findings = tuple(_with_caveat(one, run.manifest.get("caveats", {}).get(one.name)) for one in findings)
    result = ProbeScore(
        name=run.identity.policy,
        source=run.manifest["source"],
        summary=(
            f"{headline(findings)}.",
            *(one.sentence for one in sorted(findings, key=lambda one: not reacts(one))),
        ),
        tests=findings,
        left_out=run.manifest["left_out"],
        usage=asdict(with_unattributed(answers.usage, run.folder)),
        warnings=tuple(_warnings(run, answers, findings)),
    )
    return publish(
        result, report, export_to, lambda: score_page(result, {test.name: widest(run, answers, test) for test in tests})
    )


def measure(name: str, actions: Floats, chances: Floats | None, dates: Array, settings: ScoreSettings) -> Finding:
    """A test's figures from its answers, as `scorers.shifts` lays them out. Failed replies are counted elsewhere."""
    clusters = np.unique(dates, return_inverse=True)[1]
    flips, floors = shifts.flips(actions), shifts.noise_floors(actions)
    excess = flips - floors
    is_sized = not np.isin(actions[~np.isnan(actions)], (0, 1)).all()
    most = 2.0 if (actions < 0).any() else 1.0

    def tested(values: Floats) -> Estimate:
        found = estimate(shifts.by_date(values, clusters), settings, "no pair has both its answers", (-most, most))
        if found.dates < _LEAST_DATES or found.n < _LEAST_DECISIONS:
            return without_interval(found, f"a test needs {_LEAST_DECISIONS} decisions, on {_LEAST_DATES} dates")
        return found

    known = ~np.isnan(excess)
    return Finding(
        name=name,
        shift=tested(shifts.shifts(actions if chances is None else chances)),
        flips=float(flips[known].mean()) if known.any() else None,
        noise_floor=float(floors[known].mean()) if known.any() else None,
        excess_flips=tested(excess),
        failed=0,
        basis="probability" if chances is not None else "position" if is_sized else "action",
    )


def judged(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The findings with their adjusted p-values and sentences. Fewer flips than chance gives is no finding."""
    excesses = [one.excess_flips for one in findings]
    more_flips = [one.p_value if one.p_value is None or (one.estimate or 0) > 0 else 1.0 for one in excesses]
    adjusted = holm([*(one.shift.p_value for one in findings), *more_flips])
    return tuple(
        replace(one, sentence=sentence(one))
        for one in (
            replace(finding, adjusted_p=shift, flips_adjusted_p=flips)
            for finding, shift, flips in zip(findings, adjusted, adjusted[len(findings) :], strict=False)
        )
    )


def widest(run: ProbeRun, answers: Answers, test: PlannedTest, most: int = _SHOWN) -> list[Pair]:
    """The pairs whose first askings differ most, with the widest first. Those with a failed answer come last."""
    actions, chances = laid_out(run, answers, test)
    gaps = np.abs(shifts.shifts((actions if chances is None else chances)[:, :, :1]))
    order = np.argsort(-np.nan_to_num(gaps, nan=-1), kind="stable")
    asked = [row for row in order if all(answers.of_arm(arm)[0] for arm in test.pairs[row])]
    pairs = []
    for row in asked[:most]:
        date, symbol, step = run.identity.arms[test.pairs[row][0]]
        pairs.append(Pair(date, symbol, step, [answers.of_arm(arm)[0] or {} for arm in test.pairs[row]], gaps[row]))
    return pairs


def _finding(run: ProbeRun, answers: Answers, test: PlannedTest, settings: ScoreSettings) -> Finding:
    dates = np.array([run.identity.arms[first][0] for first, _ in test.pairs])
    found = measure(test.name, *laid_out(run, answers, test), dates, settings)
    replies = [record for pair in test.pairs for arm in pair for record in answers.of_arm(arm) if record]
    failed = sum(record["action"] is None for record in replies)
    if 2 * failed > len(replies):
        why = "over half of its replies failed"
        found = replace(found, shift=without_interval(found.shift, why), excess_flips=Estimate(reason=why))
    return replace(found, failed=failed)


def _with_caveat(finding: Finding, caveat: str | None) -> Finding:
    return replace(finding, sentence=f"{finding.sentence} {caveat}") if caveat and reacts(finding) else finding


def laid_out(run: ProbeRun, answers: Answers, test: PlannedTest) -> tuple[Floats, Floats | None]:
    """A test's actions, and its probabilities of long if it is a model that gave one with every action."""
    records = [[[record or {} for record in answers.of_arm(arm)] for arm in pair] for pair in test.pairs]
    actions, chances = (
        np.array([[[one.get(name) for one in arm] for arm in pair] for pair in records], dtype=float)
        for name in ("action", "probability")
    )
    answered = ~np.isnan(actions)
    has_chances = run.manifest["asks_model"] and answered.any() and not np.isnan(chances[answered]).any()
    return actions, np.where(answered, chances, np.nan) if has_chances else None


def _warnings(run: ProbeRun, answers: Answers, findings: Sequence[Finding]) -> Iterator[str]:
    if answers.done < answers.total:
        yield f"The probe is unfinished: it holds {answers.done:,} of {answers.total:,} answers. Repeat its command."
    for finding, test in zip(findings, run.identity.tests, strict=True):
        if finding.failed > _MANY_FAILED * 4 * len(test.pairs):
            yield (
                f"In the {one_line(test.name)} test, {count(finding.failed, 'answer')} failed, "
                "and their pairs are left out. If the change itself makes replies fail, the shift can mislead."
            )
    if run.manifest["keeps_state"]:
        yield (
            "The policy keeps a state of its own, which both arms start from as it was. A test cannot reach what it "
            "remembers there, such as its own note of an entry price, or earlier prices and news."
        )
    if run.manifest.get("batched"):
        yield (
            "Its decide_batch was given one observation at a time, and not the run's batches. If it compares stocks, "
            "or remembers earlier calls, these findings do not describe it."
        )
    now = {
        call["served_by"] for one in answers.records.values() for call in one.get("calls", ()) if "served_by" in call
    }
    if run.manifest["served_by"] and (others := now - set(run.manifest["served_by"])):
        yield (
            f"The service answered as {one_line(', '.join(sorted(others)), 200)}, which it did not in the run. "
            "Both arms were asked afresh, so the findings are about the model as it is now."
        )
    yield from asking_warnings(run.manifest)
