"""Carries a user's Python code to another machine."""

import inspect
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Self
from weakref import WeakKeyDictionary

from retail_audit.core.errors import InputError
from retail_audit.core.user_code import describe_error, unbound
from retail_audit.policies.plugins.importer import Code, forget_folder

_first_written: WeakKeyDictionary[ModuleType, int] = WeakKeyDictionary()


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
