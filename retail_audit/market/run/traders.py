"""Who trades in a market: the user's mix of rules, models and agents, loaded and checked."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from retail_audit.core.arguments import archivable_arguments
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.market import LONG_FLAT, LongFlat
from retail_audit.core.model import Model
from retail_audit.core.settings.fields import field_names, given_record, refuse_unused
from retail_audit.core.settings.market import MarketSettings
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.text import count
from retail_audit.core.user_code import is_async, parameters_of
from retail_audit.market.run.archive import Experiment, TraderType
from retail_audit.models.registry import honours, is_model
from retail_audit.policies.catalogue import INTRADAY_RULES, is_agent
from retail_audit.policies.market.llm import ModelTraders
from retail_audit.policies.registry import PolicyChoice
from retail_audit.renderers.market_prompt import MARKET_PROMPT_VERSION, MarketPrompt
from retail_audit.renderers.template import read_template
from retail_audit.runner.driver import Driver
from retail_audit.runner.model_session import ChosenModel, model_code
from retail_audit.runner.task import Decider, ModelDecider, PolicyDecider

_ASKING = ("max_tokens", "temperature", "revision", "dtype", "options")
_REPLYING = ("reply", "note_length", "template")
MODEL_SETTINGS = (*_ASKING, *_REPLYING)
_MAX_TOKENS, _TEMPERATURE = 1024, 1.0
_MOST_TRADERS = 10_000
_EXAMPLE = "as in --traders fundamental=10 trend-chaser=10"


def parse_traders(pairs: Iterable[str]) -> dict[str, int]:
    """Read each NAME=COUNT. A bad one is not quoted, since a command or an address may hold a key."""
    traders: dict[str, int] = {}
    for place, pair in enumerate(pairs, start=1):
        name, _, number = (part.strip() for part in pair.rpartition("="))
        if not (name and number.isascii() and number.isdigit() and len(number) < 10):
            raise InputError(f"Item {place} of --traders is not of the form NAME=COUNT. Write it {_EXAMPLE}.")
        if name in traders:
            raise InputError(f"Item {place} of --traders repeats an earlier name. Give it once, with the total.")
        traders[name] = int(number)
    return traders


@dataclass(frozen=True)
class Roster:
    """An experiment, with a decider for each of its trader types. Making one loads no weights and starts no agent."""

    experiment: Experiment
    deciders: Sequence[Decider]

    @classmethod
    def of(
        cls,
        traders: Mapping[Any, int],
        settings: MarketSettings | None,
        backend: BackendSettings | None,
        args: Mapping[str, Any] | None,
        home: Path | None = None,
        defaults: Collection[str] = (),
    ) -> Self:
        """Load a mix. Its paths start from `home`. A setting among a study's `defaults` may go unused."""
        settings = given_record("settings", settings, MarketSettings)
        backend = given_record("backend", backend, BackendSettings)
        _check_counts(traders)
        args = archivable_arguments(args)
        prompt = MarketPrompt(settings)
        if (path := settings.template) is not None:
            text, mark = read_template(path if home is None else home / user_path(path))
            settings = replace(settings, template=mark)
            (prompt := MarketPrompt(settings, own_template=text)).check(str(path))
        deciders: list[Decider] = []
        kinds, used = [], {"arg" if name == "args" else name for name in defaults}
        for spec, number in traders.items():
            decider, uses = _load(spec, prompt, backend, args, int(number), home)
            name, code_hash = decider.subject.name, decider.subject.code_hash
            if namesakes := sum(other.subject.name == name for other in deciders):
                name += f" ({namesakes + 1})"
            model = decider.model.settings if isinstance(decider, ModelDecider) else None
            kinds.append(TraderType(name=name, count=int(number), code_hash=code_hash, model=model))
            deciders.append(decider)
            used |= uses
        backend.refuse_unused("This mix of traders", used)
        refuse_unused(settings, "This mix of traders", used | (field_names(MarketSettings) - {*MODEL_SETTINGS}))
        if args and "arg" not in used:
            raise InputError("This mix of traders has no use for --arg. Leave it out.")
        experiment = Experiment(
            settings=settings,
            traders=tuple(kinds),
            args=args,
            prompt_version=prompt.version,
            template_text=prompt.own_template,
        )
        return cls(experiment, deciders)

    def pinned(self, archived: Experiment | None, driver: Driver) -> Self:
        """The roster with its exact weights and wording. What the user left open is the `archived` run's."""
        version = (archived or self.experiment).prompt_version
        if version > MARKET_PROMPT_VERSION:
            raise InputError(f"The run uses prompt version {version}, which this release lacks. Upgrade retail-audit.")
        earlier = {kind.name: kind.model for kind in archived.traders} if archived else {}
        is_same_flag = archived and archived.settings.temperature == self.experiment.settings.temperature
        kinds, deciders = list(self.experiment.traders), list(self.deciders)
        for place, (kind, decider) in enumerate(zip(kinds, deciders, strict=True)):
            if isinstance(decider, ModelDecider):
                model = driver.pin(decider.model, earlier.get(kind.name))
                if is_same_flag and (before := earlier.get(kind.name)) and before.temperature is None:
                    # Release 1 did not pass --temperature on to Anthropic, and its runs go on as they began.
                    model = replace(model, settings=replace(model.settings, temperature=None))
                kinds[place] = replace(kind, model=model.settings)
                deciders[place] = ModelDecider(model, _MarketPrompter(replace(self.experiment.prompt, version=version)))
        return type(self)(replace(self.experiment, traders=tuple(kinds), prompt_version=version), deciders)


@dataclass(frozen=True)
class _MarketPrompter:
    prompt: MarketPrompt

    def policy(self, model: Model, settings: ModelSettings, batch_size: int) -> ModelTraders:
        return ModelTraders(model, settings, self.prompt)


def trader_choice(spec: Any, args: Mapping[str, Any] | None, backend: BackendSettings) -> PolicyChoice:
    """A trader that is no model. A long/flat policy is marked by `LongFlat`, or by the start of its name."""
    if isinstance(spec, str) and spec.startswith(LONG_FLAT):
        spec = LongFlat(spec.removeprefix(LONG_FLAT))
    if not isinstance(spec, LongFlat):
        if spec in INTRADAY_RULES:
            raise InputError(f"{spec} is a long/flat policy. To have it trade, write {LONG_FLAT}{spec}.")
        return PolicyChoice(spec=spec, arguments=args, backend=backend)
    if isinstance(spec.policy, str) and is_model(spec.policy):
        raise InputError(f"A model writes its own orders. Leave out {LONG_FLAT} before its name.")
    if is_agent(spec.policy):
        raise InputError(f"{spec.policy} needs a --model, so it cannot trade in a market. Name the model as a trader.")
    return PolicyChoice(spec=spec.policy, arguments=args, backend=backend, long_flat=True)


def _load(
    spec: Any,
    prompt: MarketPrompt,
    backend: BackendSettings,
    args: Mapping[str, Any] | None,
    traders: int,
    home: Path | None,
) -> tuple[Decider, set[str]]:
    """Load one type of trader, and name the settings that it uses. In a mix, a model is given only those."""
    if not (isinstance(spec, str) and is_model(spec)):
        decider = PolicyDecider.load(replace(trader_choice(spec, args, backend), home=home), "market")
        return decider, set(decider.subject.uses)
    settings, code = prompt.design, model_code(spec, home)
    uses = {name for name in (*_ASKING, *vars(backend)) if honours(spec, name)} - {"allow_failures"}
    if code:
        uses -= {"max_tokens", "temperature"} - set(parameters_of(code.target))
        if not is_async(code.target):
            uses.remove("timeout")
    own = BackendSettings(**{name: value for name, value in vars(backend).items() if name in uses})
    if not code:
        own = replace(own, batch_size=own.batch_size or traders)
    given = ModelSettings(name=spec, **{name: getattr(settings, name) for name in _ASKING if name in uses})
    model = ChosenModel.of(given, own, code, args=args, home=home)
    asked = replace(model.settings, reply=settings.reply, max_tokens=given.max_tokens or _MAX_TOKENS)
    if given.temperature is None and asked.temperature is not None:
        asked = replace(asked, temperature=_TEMPERATURE)
    uses |= {*_REPLYING, "arg"} if code else {*_REPLYING}
    return ModelDecider(replace(model, settings=asked), _MarketPrompter(prompt)), uses


def _check_counts(traders: Mapping[Any, int]) -> None:
    if not isinstance(traders, Mapping):
        raise InputError(f'traders is a {type(traders).__name__}. Give counts by name, as in {{"noise": 20}}.')
    for number in traders.values():
        if isinstance(number, bool) or not isinstance(number, Integral) or number < 1:
            raise InputError(f"A count of traders is {number!r}. Give a whole number, 1 or more.")
    if not 2 <= (total := sum(traders.values())) <= _MOST_TRADERS:
        raise InputError(f"The market has {count(total, 'trader')}. Give from 2 to {_MOST_TRADERS:,}, {_EXAMPLE}.")
