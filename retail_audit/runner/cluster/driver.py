"""Runs a task on a cluster's workers, which may share no disk with the client. Code is sent, and weights are not."""

import inspect
import logging
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Self
from weakref import WeakKeyDictionary

from retail_audit.artifacts.journal import Journal
from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.settings.model import BackendSettings, ModelSettings
from retail_audit.core.user_code import describe_error, unbound
from retail_audit.models.local.revisions import folder_digest, is_folder
from retail_audit.models.registry import (
    back_end_of,
    check_model,
    package_versions,
    pin_model,
    server_address,
    split_name,
)
from retail_audit.policies.plugins.importer import Code, forget_folder, own_path
from retail_audit.runner.cluster.connection import Cluster
from retail_audit.runner.cluster.dispatch import GRACE_SECONDS, Dispatcher
from retail_audit.runner.cluster.worker_session import Session
from retail_audit.runner.cluster.workers import Workers, ask_a_worker
from retail_audit.runner.driver import LocalDriver
from retail_audit.runner.interrupts import Interrupts
from retail_audit.runner.model_session import ChosenModel, Pending
from retail_audit.runner.task import Backlog, Decider, ModelDecider, Task

log = logging.getLogger(__name__)

_first_written: WeakKeyDictionary[ModuleType, int] = WeakKeyDictionary()
_OF_FOLDER = "sha256:"
_driver = LocalDriver()  # A worker's own. It lasts as long as the process, so a later run finds its model loaded.


@dataclass(frozen=True)
class PackedFile:
    """A `file.py:name` as it was loaded, and then the neighbours that it had imported, by their paths in `folder`."""

    folder: Path
    sources: Mapping[Path, bytes]
    attribute: str

    @classmethod
    def of(cls, code: Code) -> Self:
        assert code.folder
        sources = {path.relative_to(code.folder): source for path, source in code.sources.items()}
        return cls(code.folder, sources, code.name.rpartition(":")[2])

    @contextmanager
    def unpacked(self) -> Iterator[str]:
        """Its spec on this machine: in place if the same files are there, beside their data, or else in a copy."""
        with ExitStack() as stack:
            folder = self.folder
            if any(_read(folder / path) != source for path, source in self.sources.items()):
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="retail-audit-"))).resolve()
                for path, source in self.sources.items():
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    (folder / path).write_bytes(source)
            stack.callback(forget_folder, folder)  # A worker outlives the run, and the files may be edited.
            yield f"{folder / next(iter(self.sources))}:{self.attribute}"

    def check_neighbours(self) -> None:
        """Once it is loaded, refuse a module of this machine's that was imported in place of a neighbour."""
        for path, source in list(self.sources.items())[1:]:
            name = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
            if (file := getattr(sys.modules.get(name), "__file__", None)) and _read(Path(file)) != source:
                raise InputError(f"{file} hides the policy's own {path}. Remove it, or rename one of them.")


def edited_imports() -> list[str]:
    """Imported modules' files that have changed since a call first saw them, and no longer say what runs here."""
    edited = []
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and isinstance(file := vars(module).get("__file__"), str):
            with suppress(OSError):
                written = Path(file).stat().st_mtime_ns
                if _first_written.setdefault(module, written) != written:
                    edited.append(file)
    return edited


def pack_callable(target: Any, name: str) -> bytes:
    """A function, class or object, with the code of its own module that it uses. Other modules go by name."""
    import cloudpickle

    module = inspect.getmodule(unbound(target))
    try:
        with ExitStack() as stack:
            if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return cloudpickle.dumps(target)
    except Exception as error:  # An object's own methods can raise anything.
        raise InputError(
            f"{name} cannot be sent to workers ({describe_error(error, None)}). Give it as file.py:name."
        ) from error


def unpack_callable(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise InputError(
            f"Unpacking your code raised {describe_error(error, None)}. Install what it imports on every worker."
        ) from error


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


@dataclass(frozen=True)
class Weights:
    """A model for a worker to find. `folder` is its absolute path on the client, if it is a folder there."""

    model: ModelSettings
    backend: BackendSettings
    folder: str | None

    @classmethod
    def of(cls, model: ModelSettings, backend: BackendSettings) -> Self:
        source = split_name(model.name)[1]
        is_here = back_end_of(model.name).weights and is_folder(source)
        return cls(model, backend, str(user_path(source).absolute()) if is_here else None)

    def located(self) -> ModelSettings:
        """The model under the name that finds it here: the client's path, or else the one that the user gave."""
        back_end, source = split_name(self.model.name)
        if self.folder and is_folder(self.folder):
            return replace(self.model, name=f"{back_end}:{self.folder}")
        if (self.folder or (self.model.revision or "").startswith(_OF_FOLDER)) and not is_folder(source):
            raise InputError(
                f"The model's folder {self.folder or source} is not here, and weights are not sent. "
                "Copy it to that path on every worker."
            )
        return self.model

    def pin(self) -> ModelSettings:
        """The model with the revision and the number type that this machine would choose."""
        return replace(pin_model(self.located(), self.backend, None), name=self.model.name)

    def check(self, known: bool = False) -> None:
        """Refuse a pinned model that cannot run here. Weights that are `known` to be the run's are not read again."""
        model = self.located()
        source = split_name(model.name)[1]
        must_read = not known and back_end_of(model.name).weights and is_folder(source)
        if must_read and folder_digest(source) != model.revision:
            raise InputError(f"The files in {source} are not the run's model. Put the same copy on every worker.")
        check_model(model, self.backend)


class ClusterDriver:
    """A `Driver` that loads no model here, so it needs no GPU, weights or key. It connects when there is work."""

    def __init__(self, address: str) -> None:
        self._cluster = Cluster(address, own_path())

    def pin(self, model: ChosenModel, archived: ModelSettings | None) -> ChosenModel:
        """Pin a model as a worker would. Its server's address is spelled out, since a worker may lack the variable."""
        if model.backend.max_cost is not None:
            raise InputError(
                "--max-cost cannot be enforced across workers. Leave out --cluster and raise --batch-size, "
                "since one process can keep a hosted model busy."
            )
        given, backend = model.settings, replace(model.backend, base_url=server_address(model.name, model.backend))
        resumed = archived and archived.name == given.name and given.revision in (None, archived.revision)
        if not back_end_of(given.name).weights or resumed:
            return replace(model, backend=backend, settings=pin_model(given, backend, archived))
        weights = Weights.of(replace(given, dtype=given.dtype or (archived.dtype if archived else None)), backend)
        found = ask_a_worker(self._cluster, weights.pin)
        if weights.folder:  # A folder here is the one that the user means, and every worker's copy is held to it.
            found = replace(found, revision=folder_digest(weights.folder))
        return replace(model, backend=backend, settings=found)

    def check(self, model: ChosenModel) -> None:
        ask_a_worker(self._cluster, Weights.of(model.settings, model.backend).check)

    def package_versions(self, models: Sequence[ChosenModel], more: Sequence[str]) -> dict[str, str]:
        """Ask a worker, if the run needs packages that this machine may not have."""
        versions = partial(package_versions, [model.settings for model in models], more)
        return ask_a_worker(self._cluster, versions) if models or more else versions()

    def prepare(self, deciders: Sequence[Decider]) -> None:
        """Refuse code that cannot be sent, and connect. Each worker loads a model for itself, when it joins."""
        for decider in deciders:
            _PackedDecider.of(decider)
        with Interrupts():
            self._cluster.connect()

    def run(
        self, task: Task, episodes: Backlog, journal: Journal, pending: AbstractContextManager[Pending], spent: float
    ) -> None:
        work = partial(_work, replace(task, deciders=()), [_PackedDecider.of(one) for one in task.deciders])
        keeps_replies = any(isinstance(one, ModelDecider) and one.keeps_replies for one in task.deciders)
        grace = max((one.choice.backend.timeout for one in task.deciders if one.waits), default=GRACE_SECONDS)
        self.prepare(())
        log.info("Running on %s.", self._cluster)
        with pending if keeps_replies else nullcontext() as calls:
            Dispatcher(Workers(self._cluster, work), episodes, task.episode_key, journal, calls).run(grace)

    def close(self) -> None:
        self._cluster.close()


@dataclass(frozen=True, kw_only=True)
class _PackedDecider:
    """A decider on its way to a worker. The user's code goes as a `file` or a `callable`, and weights stay behind."""

    decider: Decider
    name: str
    code_hash: str | None
    home: Path
    file: PackedFile | None
    callable: bytes | None
    weights: Weights | None

    @classmethod
    def of(cls, decider: Decider) -> Self:
        code, weights = decider.subject.code, None
        if isinstance(decider, ModelDecider) and not code:
            weights = Weights.of(decider.model.settings, decider.choice.backend)
        return cls(
            decider=decider.unloaded(),
            name=decider.subject.name,
            code_hash=decider.subject.code_hash,
            home=(decider.choice.home or Path()).absolute(),
            file=PackedFile.of(code) if code and code.folder else None,
            callable=pack_callable(code.target, code.name) if code and decider.was_passed else None,
            weights=weights,
        )

    def unpacked(self, stack: ExitStack) -> Decider:
        """The decider as this machine has it, which must be as the client does."""
        if self.weights and isinstance(self.decider, ModelDecider):
            model = replace(self.decider.model, settings=self.weights.located())
            self.weights.check(known=_driver.models.holds(model))
            return replace(self.decider, model=model)
        if self.callable:
            decider = self.decider.reloaded(unpack_callable(self.callable), None)
        elif self.file:
            decider = self.decider.reloaded(stack.enter_context(self.file.unpacked()), None)
            self.file.check_neighbours()
        else:
            decider = self._installed()
        if decider.subject.code and (edited := edited_imports()):
            raise InputError(f"{edited[0]} has changed since the worker imported it. Restart the workers.")
        if not self.callable and decider.subject.code_hash != self.code_hash:
            raise InputError(
                f"The code of {self.name} is missing here, or is not the client's. Put the same code on every worker."
            )
        return decider

    def _installed(self) -> Decider:
        """Load it by name. A command starts from the client's folder if it is there too, or else from the worker's."""
        if self.home.is_dir():
            with suppress(InputError):
                return self.decider.reloaded(None, self.home)
        return self.decider.reloaded(None, None)


def _work(task: Task, packed: Sequence[_PackedDecider], session: Session) -> None:
    """A worker's part in a task."""
    with ExitStack() as stack:
        task = replace(task, deciders=[one.unpacked(stack) for one in packed])
        stack.callback(edited_imports)  # So that it knows what the code imported as it ran.
        _driver.prepare(task.deciders)
        for episodes in session.rounds():
            with session.signalling() as stopping:
                _driver.run(task, episodes, session.journal, nullcontext(session.pending), stopping=stopping)
