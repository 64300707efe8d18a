"""Decides whether archived probabilities are the chances with which the actions were drawn."""

from dataclasses import replace

import numpy as np

from retail_audit.core.arrays import Floats
from retail_audit.core.settings.model import ModelSettings
from retail_audit.core.text import one_line
from retail_audit.models.registry import BACK_ENDS
from retail_audit.scorers.chances import fits_the_draws, tempered
from retail_audit.scorers.decisions import Decisions

NO_PROBABILITIES = "no action has a recorded probability"
UNDECLARED = "needs --sampled, if each action was drawn at random with its recorded probability"
MISFIT = "the actions do not fit draws with the recorded probabilities"
_HOTTEST = 3.0  # Above it, a probability that was rounded to 1 may stand for a chance that is well below.
# The request fields that are known to leave a service's draw alone, with the value that does so or else None.
_HARMLESS = {
    **dict.fromkeys(("seed", "user", "metadata", "store", "service_tier", "reasoning_effort", "chat_template_kwargs")),
    **{"top_p": (1,), "top_k": (0, -1), "min_p": (0,), "repetition_penalty": (1,)},
    **{"presence_penalty": (0,), "frequency_penalty": (0,)},
}


def with_chances(
    decisions: Decisions, probabilities: Floats | None, model: ModelSettings | None, declared: bool = False
) -> tuple[Decisions, str]:
    """The decisions with their `chances`, or else as they were and with the reason.

    A local model's action is drawn here, between its two tokens and after any memo, so top-p and the like cannot
    touch it. Of any other policy we know only what the user has `declared`. A decision with no probability counts as
    its action, which is as true and only noisier.
    """
    if probabilities is None or np.isnan(probabilities[decisions.valid]).all():
        return decisions, NO_PROBABILITIES
    back_end = BACK_ENDS.get(model.name.partition(":")[0]) if model else None
    if model and model.temperature == 0:
        return decisions, "at temperature 0 the likelier action is taken, not drawn"
    if model and model.temperature and back_end and back_end.draws_choices:
        if model.temperature > _HOTTEST and (probabilities == 1).any():
            return decisions, "a probability was rounded to 1, which at this temperature hides the chance"
        probabilities = tempered(probabilities, model.temperature)
    elif model and (doubt := _doubt_of_a_service(model)):
        return decisions, doubt
    elif not declared:
        return decisions, UNDECLARED
    chances = np.where(decisions.valid & ~np.isnan(probabilities), probabilities, decisions.actions)
    if np.array_equal(chances, decisions.actions, equal_nan=True):
        return decisions, "every action was certain"
    drawn = replace(decisions, chances=chances)
    return (drawn, "") if fits_the_draws(drawn) else (decisions, MISFIT)


def _doubt_of_a_service(model: ModelSettings) -> str | None:
    if model.temperature != 1:
        return "needs --temperature 1, since a service may report probabilities from before or after the temperature"
    for name, value in (model.options or {}).items():
        if name not in _HARMLESS or value not in (_HARMLESS[name] or (value,)):
            return f"the option {one_line(name)} may change the draw without changing the reported probability"
    return None
