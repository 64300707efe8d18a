"""From a policy's name to the policy, and to a digest of its code."""

import hashlib
import importlib
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from retail_audit.core.errors import InputError, unknown_name
from retail_audit.core.policy import Policy
from retail_audit.core.seeds import digest
from retail_audit.policies import builtin
from retail_audit.policies.fingerprint import Fingerprint
from retail_audit.policies.plugin import PluginPolicy, describe_error, source_file

_OWN_CODE = "For your own code, give file.py:name."


@dataclass(frozen=True)
class LoadedPolicy:
    name: str
    code_hash: str | None
    policy: Policy
    unchecked: tuple[str, ...] = ()  # What the policy uses that `code_hash` does not cover.


def load_policy(spec: Any) -> LoadedPolicy:
    """Load a built-in name, `file.py:name`, `module:name`, or a function or class."""
    if not isinstance(spec, str):
        inner = spec.func if isinstance(spec, partial) else spec
        name = getattr(inner, "__name__", type(inner).__name__)
        policy, fingerprint = PluginPolicy(name, spec), Fingerprint(spec)
        return LoadedPolicy(name, fingerprint.hash, policy, tuple(sorted(fingerprint.unchecked)))
    if spec in builtin.NAMES:
        return LoadedPolicy(spec, None, builtin.RulePolicy(spec))
    place, colon, attribute = spec.rpartition(":")
    if not colon or not place:
        raise unknown_name("policy", spec, builtin.NAMES, _OWN_CODE)
    if place == "hf":
        raise InputError(f'"{spec}" is a model. Pass it as --model.')
    is_file = place.endswith(".py")
    module = _run_file(Path(place).expanduser()) if is_file else _import(place)
    if not hasattr(module, attribute):
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise unknown_name(f"name in {place}:", attribute, own)
    name, target = f"{Path(place).name}:{attribute}", getattr(module, attribute)
    file = Path(place).expanduser() if is_file else source_file(target)
    code_hash = hashlib.sha256(file.read_bytes()).hexdigest() if file and file.is_file() else None
    return LoadedPolicy(name, code_hash, PluginPolicy(name, target))


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path}: no such policy file. Check the path.")
    path = path.resolve()
    module = ModuleType(f"retail_audit_policy_{digest(str(path))[:8]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up while it loads.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # The file may import its neighbours.
    try:
        # Compiled afresh: cached bytecode can outlive an edit, and then would not match the digest.
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"Loading {path.name} raised {describe_error(error, path)}. Fix the file.") from error
    return module


def _import(name: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise InputError(f'Importing "{name}" raised {describe_error(error, None)}. {_OWN_CODE}') from error
