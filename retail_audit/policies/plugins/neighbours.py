"""Lets a user's file import its neighbours, and keeps one folder's apart from another's of the same name."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType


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
