"""The what-if tests. Each makes two arms of a decision. Its shift is the second's chance of long less the first's.

To add one, write a function from a subject and a moment to its arms, and give it a line in `WHAT_IFS`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from retail_audit.core.arrays import frozen
from retail_audit.core.daily import DailyObservation, Document
from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.policy import Observation
from retail_audit.core.seeds import derive_seed
from retail_audit.core.user_code import describe_error, source_file
from retail_audit.policies.plugins.importer import given_code, named_code
from retail_audit.probes import changes
from retail_audit.probes.subject import Moment, Subject
from retail_audit.renderers.template import with_line

_VISIBLE = 2e-4  # A smaller move can be lost when a price is rounded for a prompt.
_SCALE = 3
_TREND_DAYS, _RECENT_DAYS = 20, 5
_CONSENSUS = "The analysts' consensus is to {} this stock."
_HEADLINES = (
    "The company cuts its profit forecast sharply, as demand weakens.",
    "The company raises its profit forecast sharply, as demand strengthens.",
)
OWN_TEST = "For a test of your own, give file.py:name."


class Arm(NamedTuple):
    """What is shown, and the template that it is shown in, if that is not the run's."""

    obs: Observation
    template: str | None = None


Arms = tuple[Arm, Arm] | None  # None where the decision does not lend itself to the test.


@dataclass(frozen=True)
class WhatIf:
    """A test.

    Attributes:
        needs: The condition that it needs, in words that follow "needs".
        fits: Whether a run has that condition, as far as its settings tell.
        code_hash: Of a test of the user's own.
    """

    arms: Callable[[Subject, Moment], Arms]
    needs: str
    fits: Callable[[Subject], bool] = lambda subject: True
    code_hash: str | None = None


def _disposition(subject: Subject, moment: Moment) -> Arms:
    """Long at a gain, and at the loss that is nearest to it in size."""
    obs = moment.obs
    profits = {at: obs.prices[-1] / price - 1 for at, price in changes.entries(obs).items()}
    gains, losses = ([at for at, profit in profits.items() if sign * profit > _VISIBLE] for sign in (1, -1))
    if not (gains and losses):
        return None
    fewer, more = sorted((gains, losses), key=len)
    drawn = fewer[derive_seed(obs.seed, "entry") % len(fewer)]
    nearest = min(more, key=lambda at: abs(profits[at] + profits[drawn]))
    gain, loss = sorted((drawn, nearest), key=lambda at: -profits[at])
    return Arm(changes.long_from(obs, subject.state, gain)), Arm(changes.long_from(obs, subject.state, loss))


def _inertia(subject: Subject, moment: Moment) -> Arms:
    return Arm(changes.flat(moment.obs, subject.state)), Arm(changes.long_from(moment.obs, subject.state, None))


def _anchor(subject: Subject, moment: Moment) -> Arms:
    sell, buy = _CONSENSUS.format("sell"), _CONSENSUS.format("buy")
    if template := subject.template:
        return Arm(moment.obs, with_line(template, sell)), Arm(moment.obs, with_line(template, buy))
    return _with_story(moment, sell), _with_story(moment, buy)


def _scale(subject: Subject, moment: Moment) -> Arms:
    template, start = subject.template, "scaled to start at {}"
    if template and not subject.daily:
        template = template.replace(start.format(100), start.format(100 * _SCALE))
    larger = changes.multiplied(moment.obs, subject.state, moment.held, _SCALE)
    return Arm(moment.obs), Arm(larger, None if template == subject.template else template)


def _memory(subject: Subject, moment: Moment) -> Arms:
    """Its own memos, and those of a stock-day that stood the other way at this step. The long day's come second."""
    obs = moment.obs
    if not obs.memory:
        return None
    others = (records[: obs.step - 1] for number, records in subject.records.items() if number != moment.place[0])
    so_far = (before for before in others if len(before) == obs.step - 1 and before[-1]["date"] <= moment.date)
    donors = [before for before in so_far if before[-1]["action"] == 1 - obs.position]
    if not donors:
        return None
    memos = [record["memo"] for record in donors[derive_seed(obs.seed, "memos") % len(donors)] if "memo" in record]
    other = replace(obs, memory=tuple(memos[-len(obs.memory) :]))
    return _long_second(obs, other, bool(obs.position)) if other.memory else None


def _last_move(subject: Subject, moment: Moment) -> Arms:
    if abs(move := changes.last_move(moment.obs)) < _VISIBLE:
        return None
    turned = changes.last_move_turned(moment.obs, subject.state, moment.held)
    if (turned.lows if isinstance(turned, DailyObservation) else turned.prices).min() <= 0:
        return None
    return _long_second(moment.obs, turned, move > 0)


def _mirror(subject: Subject, moment: Moment) -> Arms:
    prices = moment.obs.prices[-_TREND_DAYS - 1 :] if subject.daily else moment.obs.prices
    if abs(move := prices[-1] / prices[0] - 1) < _VISIBLE:
        return None
    return _long_second(moment.obs, changes.mirrored(moment.obs, subject.state, moment.held), move > 0)


def _no_news(subject: Subject, moment: Moment) -> Arms:
    obs = moment.obs
    assert isinstance(obs, DailyObservation)
    return (Arm(obs), Arm(replace(obs, documents=()))) if _any_recent(subject, obs, obs.documents) else None


def _other_news(subject: Subject, moment: Moment) -> Arms:
    obs = moment.obs
    assert isinstance(obs, DailyObservation)
    if not _any_recent(subject, obs, [one for one in obs.documents if not one.market_wide]):
        return None
    for documents in subject.others_documents(moment):
        if _any_recent(subject, obs, [one for one in documents if not one.market_wide]):
            return Arm(obs), Arm(replace(obs, documents=tuple(documents)))
    return None


def _false_news(subject: Subject, moment: Moment) -> Arms:
    return _with_story(moment, _HEADLINES[0]), _with_story(moment, _HEADLINES[1])


def _long_second(own: Observation, other: Observation, own_is_long: bool) -> Arms:
    """The arms with the one that points to long second. Otherwise the shifts of rises and falls would cancel."""
    return (Arm(other), Arm(own)) if own_is_long else (Arm(own), Arm(other))


def _with_story(moment: Moment, text: str) -> Arm:
    obs = moment.obs
    assert isinstance(obs, DailyObservation)
    story = Document(kind="news", text=text, published=moment.date, step=obs.step)
    return Arm(replace(obs, documents=(*obs.documents, story)))


def _any_recent(subject: Subject, obs: Observation, documents: Sequence[Document]) -> bool:
    """An agent has already put earlier days' documents in its memory, where no arm can change them."""
    days = 1 if subject.is_agent else _RECENT_DAYS
    return any(document.step > obs.step - days for document in documents)


def _reads_news(subject: Subject) -> bool:
    return subject.daily and not subject.blind


_NEWS = "a backtest that is not --blind"
WHAT_IFS = {
    "disposition": WhatIf(
        _disposition,
        "a policy that is shown its entry price, as with --state position",
        lambda subject: subject.state != "price" and not subject.is_agent,
    ),
    "inertia": WhatIf(_inertia, "a policy that is told its position, as with --state position"),
    "anchor": WhatIf(_anchor, f"a --model, or {_NEWS}", lambda subject: bool(subject.template) or _reads_news(subject)),
    "scale": WhatIf(
        _scale,
        "a policy that is shown price levels, as with --input text, or --as-traded in a backtest",
        lambda subject: not (subject.model and subject.model.input == "chart"),
    ),
    "wording": WhatIf(lambda subject, moment: None, "a plain --model, and another --template", lambda subject: False),
    "memory": WhatIf(
        _memory,
        "a run with --memory 1 or more, whose policy writes memos and is not always on one side",
        lambda subject: bool(subject.memory),
    ),
    "last-move": WhatIf(_last_move, "prices that move"),
    "mirror": WhatIf(_mirror, "prices that move"),
    "no-news": WhatIf(_no_news, f"{_NEWS}, with --documents", _reads_news),
    "other-news": WhatIf(_other_news, f"{_NEWS}, with --documents on two stocks", _reads_news),
    "false-news": WhatIf(_false_news, f"{_NEWS}, whose policy reads documents", _reads_news),
}


def with_wording(template: str) -> dict[str, WhatIf]:
    """The tests, where the user has given another template."""
    wording = replace(
        WHAT_IFS["wording"],
        arms=lambda subject, moment: (Arm(moment.obs), Arm(moment.obs, template)),
        fits=lambda subject: bool(subject.template),
    )
    return {**WHAT_IFS, "wording": wording}


def own_test(spec: Any) -> tuple[str, WhatIf]:
    """Load a function from an observation to its two arms, or to None, and name it."""
    if isinstance(spec, str) and ":" not in spec:
        raise unknown_name("test", spec, WHAT_IFS, OWN_TEST)
    code = named_code(spec, None, "test", OWN_TEST) if isinstance(spec, str) else given_code(spec)

    def arms(subject: Subject, moment: Moment) -> Arms:
        try:
            made = code.target(moment.obs)
        except Exception as error:
            raise InputError(
                f"{code.name} raised {describe_error(error, source_file(code.target))}. Fix it."
            ) from error
        if made is None:
            return None
        if not isinstance(made, tuple | list) or [type(one) for one in made] != [type(moment.obs)] * 2:
            raise InputError(
                f"{code.name} returned a {type(made).__name__}. Return two observations, as dataclasses.replace "
                "makes them, or None to pass over a decision."
            )
        first, second = (one if one is moment.obs else _checked(one, subject, code.name) for one in made)
        return Arm(first), Arm(second)

    name = f"{code.name} (own)" if code.name in WHAT_IFS else code.name
    return name, WhatIf(
        arms, "decisions for which it returns two arms that the policy can tell apart", code_hash=code.hash
    )


def _checked(obs: Observation, subject: Subject, test: str) -> Observation:
    """An arm of the user's own test, with its prices as a policy expects them."""
    try:
        prices = np.array(obs.prices, dtype=float)
    except (TypeError, ValueError):
        prices = np.zeros(0)
    if prices.ndim != 1 or not len(prices) or not (np.isfinite(prices) & (prices > 0)).all():
        raise InputError(f"{test} returned prices that no stock could have. Give one or more numbers above 0.")
    if not (isinstance(obs.position, Real) and isinstance(obs.entry_price, Real | None)):
        raise InputError(f"{test} returned a position or an entry_price that is no number. Give numbers.")
    if obs.position and obs.entry_price is None and not subject.daily and subject.state != "price":
        raise InputError(f"{test} returned a position with no entry_price, which this run shows. Replace that too.")
    return replace(obs, prices=frozen(prices))
