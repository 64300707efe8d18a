"""Chooses a probe's tests, draws its decisions, and makes their arms."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from retail_audit.core.errors import InputError
from retail_audit.core.policy import Past
from retail_audit.core.seeds import derive_seed, digest
from retail_audit.core.settings.probe import ProbeSettings
from retail_audit.probes.run.archive import ASKINGS, PlannedTest, ProbeIdentity
from retail_audit.probes.run.episodes import Asking
from retail_audit.probes.subject import Moment, Place, Subject
from retail_audit.probes.what_ifs import WHAT_IFS, Arm, WhatIf, own_test, with_wording
from retail_audit.renderers.template import read_template
from retail_audit.runner.dry_run import StandIn, play
from retail_audit.runner.task import ModelDecider

_MOST_TRIED = 10  # Decisions looked at, for each that is wanted.
_REHEARSED = 10
_WHOLE_PATH = ("scale", "mirror")  # The tests that change prices which a policy's state may hold as they were.
_NO_STATE = "a policy that remembers no earlier prices, and this one keeps a state. To make it anyway, give --test"
_REMEMBERED = "Any earlier prices in its own state were not changed, which may be the cause."
_FROM_100 = "Prices start at 100 in the run, so code or a template that relies on that reacts too."


@dataclass(frozen=True, eq=False)
class ProbePlan:
    """The arms to ask, each with its decision. `left_out` says what each test that does not fit would need."""

    subject: Subject
    identity: ProbeIdentity
    arms: Sequence[tuple[Moment, Arm]]
    left_out: Mapping[str, str]

    @property
    def caveats(self) -> dict[str, str]:
        """By test, what else could explain a reaction."""
        subject, obs = self.subject, self.arms[0][0].obs
        caveats = dict.fromkeys(_WHOLE_PATH, _REMEMBERED) if subject.keeps_state else {}
        is_users = subject.model is None or subject.model.template is not None
        if is_users and getattr(obs, "scaled", True):
            caveats["scale"] = f"{_FROM_100} {caveats.get('scale', '')}".rstrip()
        return caveats

    def by_template(self, numbers: Sequence[int]) -> Iterator["Askings"]:
        """The askings with these numbers, grouped by their wording, and in the order that shares most of a prompt."""
        groups: dict[str | None, list[int]] = {}
        for number in sorted(numbers, key=lambda number: (self.arms[number // ASKINGS][0].place, number)):
            groups.setdefault(self.arms[number // ASKINGS][1].template, []).append(number)
        return (Askings(self, template, own) for template, own in groups.items())


@dataclass(frozen=True, eq=False)
class Askings:
    """Some askings under one template. Each is made when it is asked for."""

    plan: ProbePlan
    template: str | None
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Asking]:
        subject, seed = self.plan.subject, self.plan.identity.settings.seed
        explainer, last = subject.worded(self.template)[1], None
        past: Past = ()
        for number in self.numbers:
            (moment, arm), asking = self.plan.arms[number // ASKINGS], number % ASKINGS
            if moment is not last:
                last, past = moment, subject.past(moment)
            # Both arms share each asking's random choices, which then cancel in the shift.
            obs = replace(arm.obs, seed=derive_seed(moment.obs.seed, "probe", seed, asking))
            yield Asking(number, obs, past, shows=not asking, explainer=explainer)


@dataclass
class _Draft:
    test: WhatIf
    pairs: list[tuple[Moment, Arm, Arm]] = field(default_factory=list)


def make_plan(subject: Subject, tests: Any, settings: ProbeSettings) -> ProbePlan:
    """Plan the named tests, or with None, every one that fits the run. Making a plan asks nothing."""
    known, template = WHAT_IFS, None
    if (path := settings.template) is not None:
        template, mark = read_template(path)
        known, settings = with_wording(template), replace(settings, template=mark)
        if subject.template:
            subject.prompt(template).check(str(path))
    chosen = _named(tests, known) if tests else known
    if template is not None and "wording" not in chosen:
        raise InputError("--template is for the wording test. Add --test wording, or leave it out.")
    drafts = {name: _Draft(test) for name, test in chosen.items() if test.fits(subject)}
    _draw(subject, list(drafts.values()), settings)
    drafts = {name: draft for name, draft in drafts.items() if _can_be_told_apart(subject, draft.pairs)}
    left_out = {name: test.needs for name, test in chosen.items() if name not in drafts}
    if not tests and subject.remembers:
        for name in [name for name in _WHOLE_PATH if name in drafts]:
            left_out[name] = _NO_STATE
            del drafts[name]
    if refused := [name for name in left_out if tests or (name == "wording" and template is not None) or not drafts]:
        raise InputError(f"The {refused[0]} test does not fit {subject.folder.path}. It needs {left_out[refused[0]]}.")
    arms, planned = _numbered(drafts)
    steps = sorted({moment.place for moment, _ in arms})
    rests_on = [[record["action"], record.get("memo")] for at, step in steps for record in subject.records[at][:step]]
    identity = ProbeIdentity(
        settings=settings,
        subject_hash=digest([subject.manifest["identity_hash"], steps, rests_on]),
        policy=subject.name,
        tests=planned,
        arms=[[moment.date, moment.symbol, moment.obs.step] for moment, _ in arms],
        template_text=template,
    )
    return ProbePlan(subject, identity, arms, left_out)


def _named(tests: Any, known: Mapping[str, WhatIf]) -> dict[str, WhatIf]:
    """The tests that were asked for: the built-in ones in their usual order, and then the user's."""
    listed = tests if isinstance(tests, list | tuple) else [tests]
    specs = [part for one in listed for part in (map(str.strip, one.split(",")) if isinstance(one, str) else [one])]
    own = [own_test(spec) for spec in specs if not (isinstance(spec, str) and spec in known)]
    if len(dict(own)) < len(own):
        raise InputError("Two of your tests have the same name. Give each a name of its own.")
    return {**{name: test for name, test in known.items() if name in specs}, **dict(own)}


def _draw(subject: Subject, drafts: Sequence[_Draft], settings: ProbeSettings) -> None:
    """Give each test the first decisions that lend themselves to it, in an order in which dates take turns."""
    places = _in_turns(subject.dates(), _MOST_TRIED * settings.decisions, settings.seed)
    if not places:
        raise InputError(f"{subject.folder.path} holds no decision of {subject.name} yet. Finish that run first.")
    subject.read({episode for episode, _ in places})
    for place in places:
        if not (wanting := [draft for draft in drafts if len(draft.pairs) < settings.decisions]):
            break
        moment = subject.moment(place)
        if subject.is_class and place[1] > 1 and not subject.past(moment):
            raise InputError(
                f"The state of {subject.name} was not archived, so it cannot be put back as it stood. "
                "Define get_state and set_state in its class, and make a new run."
            )
        for draft in wanting:
            if arms := draft.test.arms(subject, moment):
                draft.pairs.append((moment, *arms))


def _in_turns(dates: Mapping[int, Sequence[str]], most: int, seed: int) -> list[Place]:
    draws, by_date = random.Random(derive_seed(seed, "probe")), dict[str, list[Place]]()
    episodes = sorted(dates)
    draws.shuffle(episodes)
    for episode in episodes[:most]:
        for step, date in enumerate(dates[episode], start=1):
            by_date.setdefault(date, []).append((episode, step))
    groups = [draws.sample(places, min(len(places), most)) for _, places in sorted(by_date.items())]
    draws.shuffle(groups)
    return [place for turn in zip_longest(*groups) for place in turn if place][:most]


def _can_be_told_apart(subject: Subject, pairs: Sequence[tuple[Moment, Arm, Arm]]) -> bool:
    """Whether there is a pair, and for a model, one whose prompts differ. This also tries any template."""
    if not subject.model:
        return bool(pairs)

    def asked(moment: Moment, arm: Arm) -> list[str]:
        return played(subject, arm.template, Asking(0, arm.obs, subject.past(moment)), high=True).asked

    return any(asked(moment, first) != asked(moment, second) for moment, first, second in pairs[:_REHEARSED])


def played(subject: Subject, template: str | None, asking: Asking, high: bool) -> StandIn:
    """A stand-in for the model, after it has answered one asking."""
    decider = subject.worded(template)[0]
    assert isinstance(decider, ModelDecider)
    [stand_in] = play(decider, replace(asking, shows=False), lambda step: True, high)
    return stand_in


def _numbered(drafts: Mapping[str, _Draft]) -> tuple[list[tuple[Moment, Arm]], list[PlannedTest]]:
    """Every arm once, and the tests by their arms' numbers. Tests share the arm that is the decision as it was."""
    arms: dict[tuple[int, str | None], tuple[int, Moment, Arm]] = {}

    def number(moment: Moment, arm: Arm) -> int:
        return arms.setdefault((id(arm.obs), arm.template), (len(arms), moment, arm))[0]

    tests = [
        PlannedTest(
            name=name,
            pairs=[[number(moment, first), number(moment, second)] for moment, first, second in draft.pairs],
            code_hash=draft.test.code_hash,
        )
        for name, draft in drafts.items()
    ]
    return [(moment, arm) for _, moment, arm in arms.values()], tests
