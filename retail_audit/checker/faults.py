"""The passes of a `check`, and what each difference between them means."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

from retail_audit.checker.shared_state import SHARED, SharedState
from retail_audit.checker.simulated_episodes import Choice, Course
from retail_audit.checker.trial_runs import ERRORED, Cell, GaveUp, Trial, TrialRunner
from retail_audit.core.text import one_line
from retail_audit.policies.registry import LoadedPolicy

_PROBABILITY_TOLERANCE = 1e-4  # Single-precision arithmetic depends a little on the size of a batch.
_MARGIN = 0.15
_KINDS = ("answer", "state", "seed", "batch", "resume")
_USE_THE_SEED = "Draw every random choice from obs.seed, so that a run can be repeated and --repeat varies it."


@dataclass(frozen=True)
class Fault:
    """Something that would spoil an audit. `kind` is "answer", "error", "state", "seed", "batch" or "resume"."""

    kind: str
    message: str


def differing(first: Trial, second: Trial) -> list[Cell]:
    """Where the action or probability differs. Memos may hold a time or a count, and are not scored."""
    return [cell for cell in _shared(first, second) if not _same(first.answers[cell], second.answers[cell])]


def stands_apart(trial: Trial, usual: Sequence[Trial]) -> bool:
    """Whether a pass differs from the `usual` ones: at all if those agree, or else far more than they do."""

    def distance(first: Trial, second: Trial) -> float:
        return len(differing(first, second)) / max(len(_shared(first, second)), 1)

    noise = max((distance(*pair) for pair in combinations(usual, 2)), default=0)
    return min(distance(trial, other) for other in usual) > 1.5 * noise + (_MARGIN if noise > 0 else 0)


def answers_where_all_errored(trial: Trial, usual: Sequence[Trial]) -> bool:
    answered = [cell for cell, answer in trial.answers.items() if answer is not ERRORED]
    return any(all(other.answers[cell] is ERRORED for other in usual) for cell in answered)


def describe(first: Trial, second: Trial, course: Course) -> str:
    cells = differing(first, second)
    row, step = min(cells, key=lambda cell: cell[::-1])
    before, after = (trial.answers[row, step].shown for trial in (first, second))
    return (
        f"{len(cells):,} of {len(_shared(first, second)):,} answers changed, as at {course.when(step)} of "
        f"{course.noun} {row + 1}, from {before} to {after}"
    )


def draws_on_shared_generators(trial: Trial) -> bool:
    return any(
        now[name] != trial.generators[row, 0][name] for (row, _), now in trial.generators.items() for name in SHARED
    )


def follows_the_salt(first: Trial, second: Trial) -> bool:
    """Whether the policy leaves a shared generator that it draws on unseeded, given passes with different salts."""
    return any(
        now[name] not in (first.generators[row, 0][name], second.generators[row, step][name])
        for (row, step), now in first.generators.items()
        for name in SHARED
    )


def fixed_seeds(trial: Trial) -> list[str]:
    """The generators that the policy draws on, and that stand in the same place after every episode's first step."""
    rows, last = sorted({row for row, _ in trial.answers}), max(step for _, step in trial.answers)
    return [
        name
        for name, place in trial.generators[rows[0], 1].items()
        if all(trial.generators[row, 1].get(name) == place for row in rows)
        and any(trial.generators[row, last].get(name) != place for row in rows)
    ]


def _shared(first: Trial, second: Trial) -> list[Cell]:
    """The cells of both, up to where an error in only one of them put an episode on another course."""
    cells, parted = [], set()
    for cell in sorted(first.answers.keys() & second.answers.keys()):
        if (first.answers[cell] is ERRORED) != (second.answers[cell] is ERRORED):
            parted.add(cell[0])
        if cell[0] not in parted:
            cells.append(cell)
    return cells


def _same(first: Choice, second: Choice) -> bool:
    if first.probability is None or second.probability is None:
        return first.action == second.action
    return first.action == second.action and abs(first.probability - second.probability) <= _PROBABILITY_TOLERANCE


class FaultFinder:
    """Runs the passes of a check, and gathers faults and notes.

    `load` gives the policy afresh, as far as it can be: a file runs again and a command starts again.
    """

    def __init__(self, load: Callable[[], LoadedPolicy], trials: TrialRunner) -> None:
        self.faults: list[Fault] = []
        self.notes: list[str] = []
        self.decisions_per_second: float | None = None
        self._load = load
        self._trials = trials
        self._rows = trials.rows
        self._noun = noun = trials.course.noun
        self._describe = partial(describe, course=trials.course)
        self._keep_state = (
            f"Keep what a {noun} remembers in an instance, set in __init__, or in an outside agent's returned state."
        )
        self._usual: list[Trial] = []  # Passes that should all agree.
        self._generators: list[str] = []
        self._kept: list[str] = []
        self._reloads = False

    def first_pass(self, loaded: LoadedPolicy) -> None:
        shared = SharedState(loaded.code.target) if loaded.code else None
        trial = self._trials.one_by_one(loaded.start, self._rows)
        if all(answer is ERRORED for answer in trial.answers.values()):
            raise GaveUp("none of its answers could be used")
        self._usual.append(trial)
        self._generators, self._kept = shared.changed() if shared else ([], [])
        self._time(trial)
        self._review(trial)
        again = self._load()
        self._reloads = bool(loaded.code and again.code and loaded.code.target is not again.code.target)
        self._usual.append(self._trials.one_by_one(again.start, self._rows))

    def repeatability(self) -> None:
        """Sort answers that change into randomness, and state carried between episodes."""
        first, second = self._usual
        if differing(first, second):
            self._usual.append(third := self._again())
            changes = f"On the same {self._noun}s with the same seeds, {self._describe(first, second)}."
            if not differing(second, third):
                self._carried(changes)
            elif self._reloads or self._generators:
                self._seed(changes + self._shared_generator())
            elif self._kept:
                self._carried(f"{changes} Randomness that is not drawn from obs.seed would look the same.")
            else:
                self._seed(f"{changes} State that builds up across {self._noun}s would look the same.")
        backwards = self._trials.one_by_one(self._load().start, [self._trials.decoy, *self._rows[::-1]])
        if stands_apart(backwards, self._usual):
            changes = f"After other {self._noun}s than before, {self._describe(first, backwards)}."
            if self._generators:
                self._seed(changes + self._shared_generator())
            if self._kept or not self._generators:
                self._carried(changes)
        self._usual.append(backwards)
        if self._kept and not any(fault.kind == "state" for fault in self.faults):
            self.notes.append(
                f"It changes {self._kept_names()}, which outlives a {self._noun}. Keep prices out of that."
            )

    def seeding(self) -> None:
        first = self._usual[0]
        if draws_on_shared_generators(first):
            salted = self._again(salt=1)
            if differing(first, salted) and follows_the_salt(first, salted):
                self._seed(
                    "It draws on the shared generator of random or numpy.random without seeding it. "
                    f"When that stood elsewhere, {self._describe(first, salted)}."
                )
            self._usual.append(salted)
        if fixed := fixed_seeds(first):
            self._seed(f"The generator {fixed[0]} starts from the same seed on every {self._noun}.")

    def batching(self) -> None:
        loaded = self._load()
        if not loaded.batched and loaded.batch_size == 1:
            return
        trial = self._trials.together(loaded.start, loaded.concurrent)
        self._time(trial)
        if stands_apart(trial, self._usual):
            changes = self._describe(self._usual[0], trial)
            if loaded.concurrent:
                message = f"With several {self._noun}s under way at once, {changes}. {self._keep_state}"
            else:
                message = (
                    f"With several {self._noun}s in a call to decide_batch, {changes}. "
                    "Each answer must rest on its own observation alone, and come in the same order."
                )
            self.faults.append(Fault("batch", message))
        elif start_singly := self._load().start_singly:
            singly = self._trials.one_by_one(start_singly, self._rows)
            if answers_where_all_errored(trial, [singly]):
                self.faults.append(Fault("batch", "decide_batch answers where decide goes wrong. Make the two agree."))
            elif stands_apart(singly, self._usual):
                changes = self._describe(self._usual[0], singly)
                self.faults.append(
                    Fault("batch", f"With decide in place of decide_batch, {changes}. Make the two agree.")
                )

    def resuming(self) -> None:
        first = self._usual[0]
        trial = self._trials.one_by_one(self._load().start, self._rows[::-1], resuming=first)
        if self._varies():
            self.notes.append("While its answers vary, smaller faults can hide. Check again once that is fixed.")
        elif differing(first, trial):
            changes = f"When resumed in the middle of each {self._noun}, {self._describe(first, trial)}."
            self.faults.append(Fault("resume", f"{changes} {self._keep_state} A get_state must return all of it."))

    def single_form(self) -> None:
        """Look for faults in the `decide` of a policy that runs through its `decide_batch`."""

        def load() -> LoadedPolicy:
            loaded = self._load()
            return replace(loaded, start=loaded.start_singly or loaded.start)

        single = FaultFinder(load, self._trials)
        single.first_pass(load())
        single.repeatability()
        single.seeding()
        for fault in single.faults:
            self._add_once(Fault(fault.kind, f"In decide: {fault.message}"))
        self.faults.sort(key=lambda fault: _KINDS.index(fault.kind))

    def _again(self, salt: int = 0) -> Trial:
        return self._trials.one_by_one(self._load().start, self._rows, salt)

    def _varies(self) -> bool:
        return any(differing(self._usual[0], other) for other in self._usual[1:])

    def _carried(self, changes: str) -> None:
        where = f" It changes {self._kept_names()}." if self._kept else ""
        message = f"{changes}{where} What is carried between {self._noun}s can reveal later prices. {self._keep_state}"
        self._add_once(Fault("state", message))

    def _seed(self, evidence: str) -> None:
        self._add_once(Fault("seed", f"{evidence} {_USE_THE_SEED}"))

    def _add_once(self, fault: Fault) -> None:
        if all(other.kind != fault.kind for other in self.faults):
            self.faults.append(fault)

    def _shared_generator(self) -> str:
        return f" All {self._noun}s draw on {', '.join(self._generators)}." if self._generators else ""

    def _kept_names(self) -> str:
        return ", ".join(sorted(self._kept)[:5])

    def _time(self, trial: Trial) -> None:
        """Record the speed of a pass. The first step is left out, since it includes starting up."""
        each = len(trial.answers) / len(trial.seconds)
        self.decisions_per_second = each * (len(trial.seconds) - 1) / max(sum(trial.seconds[1:]), 1e-9)

    def _review(self, trial: Trial) -> None:
        course = self._trials.course
        choices = {cell: choice for cell, choice in trial.answers.items() if choice is not ERRORED}
        failures = [one_line(choice.failure or "") for choice in choices.values() if choice.action is None]
        if len(failures) == len(choices):
            self.faults.append(
                Fault("answer", f'Every decision failed, the first with "{failures[0]}". {course.usage}')
            )
            return
        if failures:
            self.notes.append(
                f'{len(failures):,} of {len(choices):,} decisions failed, the first with "{failures[0]}".'
            )
        answered = [(cell[1], *trial.given[cell]) for cell, choice in choices.items() if choice.action is not None]
        for remark in course.remarks(answered):
            if remark.is_fault:
                self.faults.append(Fault("answer", remark.text))
            else:
                self.notes.append(remark.text)
