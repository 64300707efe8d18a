"""One asking of one arm, as an episode of a single step."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from retail_audit.core.daily import DailyObservation
from retail_audit.core.policy import Answer, Observation, Past, answer_fields
from retail_audit.core.text import quoted
from retail_audit.policies.intraday.llm import explain_own_calls
from retail_audit.policies.plugins.adapter import BatchPolicy
from retail_audit.probes.subject import Explainer
from retail_audit.runner.episodes import step_episodes
from retail_audit.runner.task import Stepping

_PRICES_SHOWN, _DOCUMENTS_SHOWN = 12, 3


@dataclass
class Asking:
    """`past` gives the policy its state. With `shows`, the record keeps what was shown and said, as text."""

    number: int
    obs: Observation
    past: Past
    shows: bool = False
    explainer: Explainer | None = None
    steps_left: int = 1

    @property
    def done(self) -> bool:
        return not self.steps_left

    def observe(self) -> Observation:
        return self.obs

    def advance(self, answer: Answer) -> dict[str, Any]:
        self.steps_left = 0
        record: dict[str, Any] = {"episode": self.number, "step": 1, "action": answer.decision.action}
        record |= answer_fields(replace(answer, state=None, latent=None))
        if self.shows:
            lines = self.explainer([*self.past, (self.obs, answer)]) if self.explainer else _described(self.obs, answer)
            record["shown"] = "\n".join(lines)
        return record

    def restore(self, record: Mapping[str, Any]) -> None:
        self.steps_left = 0


def step_askings(askings: Iterable[Asking], stepping: Stepping) -> None:
    """Answer each. A `decide_batch` gets one at a time and a new instance, or it could compare the arms."""
    [decider] = stepping.deciders
    if not isinstance(policy := decider.policy, BatchPolicy):
        step_episodes(askings, stepping)
        return
    for asking in askings:
        policy.forget()
        stepping.archive(map(asking.advance, policy.decide([None], [asking.obs])))


def _described(obs: Observation, answer: Answer) -> Iterator[str]:
    """The main fields of what a policy that is no model was shown, and its memo."""
    closes = obs.prices[::-1][:: obs.horizon][:_PRICES_SHOWN][::-1]
    lines = [f"latest prices: {', '.join(f'{price:.2f}' for price in closes)}", f"position: {obs.position:g}"]
    if obs.entry_price is not None:
        lines.append(f"entry price: {obs.entry_price:.2f}")
    lines += [f"memo: {memo}" for memo in obs.memory]
    if isinstance(obs, DailyObservation):
        lines += [f"{one.kind}, {one.published}: {one.text[:200]}" for one in obs.documents[-_DOCUMENTS_SHOWN:]]
    yield quoted("Observation", "\n".join(lines))
    yield from explain_own_calls(answer.calls)
    if answer.decision.memo:
        yield quoted("Memo", answer.decision.memo)
