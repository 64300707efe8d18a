"""Finds a user's Python code by its name, and takes a digest of it."""

import hashlib
import importlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.files import user_path
from retail_audit.core.seeds import digest
from retail_audit.core.user_code import describe_error, source_file, unbound
from retail_audit.policies.plugins.code_hash import Fingerprint

ENTRY_POINTS = "retail_audit.policies"
OWN_CODE = "For your own agent, give file.py:name, module:name, cmd:COMMAND or a URL that starts with http."


@dataclass
class _Folder:
    path: Path
    earlier: frozenset[str]  # What was imported before it was on the path, and so is not its own.
    entries: frozenset[str]  # The path as it was then. Its own code may add it again, in any spelling.
    modules: dict[str, ModuleType] = field(default_factory=dict)

    def owns(self, name: str, module: ModuleType) -> bool:
        top, details = name.partition(".")[0], getattr(module, "__dict__", {})
        place = details.get("__file__") or next(iter(details.get("__path__") or ()), "")
        if self.path.name.lower() not in str(place).lower():
            return False  # With torch there are thousands of modules, and making a Path for each is slow.
        inside = Path(place).is_relative_to(self.path / top) or Path(place) == self.path / f"{top}.py"
        return inside and top not in self.earlier

    def leave_path(self) -> None:
        sys.path[:] = [entry for entry in sys.path if entry in self.entries or Path(entry).resolve() != self.path]


_folders: dict[Path, _Folder] = {}


def neighbours_of(path: Path) -> dict[str, ModuleType]:
    """The imported modules that are in a folder, whether or not it is on Python's own path."""
    folder = _Folder(path, frozenset({__name__.partition(".")[0], "__main__"}), frozenset())
    return {name: module for name, module in list(sys.modules.items()) if folder.owns(name, module)}


def forget_folder(path: Path) -> None:
    """Have a folder's modules read afresh when they are next imported."""
    for name in neighbours_of(path):
        del sys.modules[name]
    if folder := _folders.pop(path, None):
        folder.leave_path()


def own_path() -> list[str]:
    """Python's path, without the folders that were added for users' files."""
    return [str(Path(entry).absolute()) for entry in sys.path if Path(entry) not in _folders]


def use_folder(path: Path) -> None:
    """Make `path` the only such folder that imports can see. One that was on Python's own path is left alone."""
    for other in _folders.values():
        if other.path != path and str(other.path) in sys.path:
            owned = [name for name, module in list(sys.modules.items()) if other.owns(name, module)]
            other.modules = {name: sys.modules.pop(name) for name in owned}
            other.leave_path()
    if str(path) not in sys.path:
        folder = _folders.setdefault(path, _Folder(path, frozenset(sys.modules), frozenset(sys.path)))
        sys.path.append(str(path))
        sys.modules.update(folder.modules)


@dataclass(frozen=True)
class Code:
    name: str
    target: Any
    hash: str
    unchecked: tuple[str, ...] = ()  # What the code uses that `hash` does not cover.
    folder: Path | None = None  # Where a file's neighbours are.
    sources: Mapping[Path, bytes] = field(default_factory=dict, repr=False)  # Its files as loaded, then neighbours.


def given_code(target: Any, name: str | None = None) -> Code:
    """Name and hash a function, class or object that has no file to be known by."""
    inner, fingerprint = unbound(target), Fingerprint(target)
    name = name or str(getattr(inner, "__name__", type(inner).__name__))
    return Code(name, target, fingerprint.hash, tuple(sorted(fingerprint.unchecked)))


def named_code(spec: str, home: Path | None, kind: str = "policy", advice: str = OWN_CODE) -> Code:
    """Load `file.py:name` or `module:name`. A relative path starts from `home`, or else the working folder."""
    place, _, attribute = spec.rpartition(":")
    is_file = place.endswith(".py")
    if not is_file and not all(word.isidentifier() for word in [*place.split("."), *attribute.split(".")]):
        raise InputError(f"The {kind} names no Python file or module. {advice}")  # Unquoted: it may hold a key.
    path = (home or Path()) / user_path(place)
    target = module = _run_file(path, kind) if is_file else _import(place, advice)
    for part in attribute.split("."):
        if not hasattr(target, part):
            own = [n for n, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
            raise unknown_name(f"name in {place}:", attribute, own)
        target = getattr(target, part)
    name = f"{path.name}:{attribute}"
    files = [path] if is_file else [source_file(unbound(target))]
    if not is_file and (named := Path(getattr(module, "__file__", None) or "")) not in files:
        files.append(named)  # Its settings may be where it is made or wrapped.
    if not all(file and file.is_file() for file in files):
        return given_code(target, name)
    code_hash = hashlib.sha256(b"".join(file.read_bytes() for file in files if file)).hexdigest()
    folder = path.resolve().parent if is_file else None
    if folder:
        found = (Path(vars(neighbour).get("__file__") or "") for neighbour in neighbours_of(folder).values())
        files = [path.resolve(), *(file for file in found if file.suffix == ".py" and file.is_file())]
    return Code(name, target, code_hash, folder=folder, sources={file: file.read_bytes() for file in files if file})


def installed_policies() -> dict[str, set[str]]:
    """What each entry point's name stands for, as `module:name`. Nothing is imported."""
    found: dict[str, set[str]] = {}
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        found.setdefault(entry.name, set()).add(f"{entry.module}:{entry.attr or ''}")
    return found


def _run_file(path: Path, kind: str) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path}: no such {kind} file. Check the path.")
    path = path.resolve()
    module = ModuleType(f"retail_audit_policy_{digest(str(path))[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up while it loads.
    use_folder(path.parent)
    try:
        # Compiled afresh: cached bytecode can outlive an edit, and then would not match the digest.
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"Loading {path.name} raised {describe_error(error, path)}. Fix the file.") from error
    return module


def _import(name: str, advice: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f'Importing "{name}" raised {describe_error(error, None)}. {advice}') from error
