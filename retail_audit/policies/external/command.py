"""Reads `cmd:COMMAND`: what to run, and what may be said of it."""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from retail_audit.core.errors import InputError
from retail_audit.core.files import user_path
from retail_audit.core.redaction import embeds_secret, is_secret, looks_random
from retail_audit.core.seeds import digest
from retail_audit.core.text import one_line

PREFIX = "cmd:"
_SCRIPT = re.compile(r"(?!.*://)[^=@]*\.(py|[cm]?[jt]s|sh|rb|pl|r|jl|jar|lua|php|go|exe|ps1|java|wasm)", re.IGNORECASE)
_FLAG = re.compile(r"--[a-z][a-z-]*|-[a-zA-Z]")
_PLAIN = re.compile(rf"{_FLAG.pattern}|run|(--[a-z-]+=)?-?\d{{0,4}}\.?\d{{1,3}}")  # Safe to show.
_MODULE = re.compile(r"[a-z_][a-z_.]*")
_SHELL_SYNTAX = re.compile(r"\|\|?|&&?|;|<|2?>[>&]?1?")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_EXAMPLE = 'as in --policy "cmd:node agent.js"'


class Command:
    """A command line, split into words, with a name that is safe to archive.

    Any word might be a key, so the name shows only the program, scripts, flags and short numbers.
    A digest stands for the other words, except those that are plainly keys, which may change between resumes.
    """

    def __init__(self, spec: str, home: Path | None = None) -> None:
        self.home = home
        self.words = _split(spec.removeprefix(PREFIX))
        if len(self.words[0].split()) > 1 and not self._is_file(self.words[0]):  # Not quoted: it may hold a key.
            raise InputError(f"The command's first word has a space, and is no file. Check its quotes, {_EXAMPLE}.")
        self.keys: list[str] = []
        self.doubtful: list[str] = []
        self._scripts: list[str] = []
        self._hidden: list[str] = []
        self._shown = list(self._read(self.words[1:]))

    def name(self, *, with_folders: bool = False) -> str:
        words = [self.words[0], *self._shown]
        if not with_folders:
            words = [Path(word).name if at == 0 or word in self._scripts else word for at, word in enumerate(words)]
        return PREFIX + " ".join(words) + digest_suffix(self._hidden)

    def to_run(self) -> list[str]:
        return [self.program(), *map(os.path.expanduser, self.words[1:])]

    def program(self) -> str:
        """The path of the program."""
        first = self.words[0]
        has_folder = Path(first).name != first
        if found := shutil.which(self._path(first) if has_folder else first):
            return str(Path(found).absolute())
        if self._is_file(first):
            raise InputError(
                f"{one_line(first)} cannot be run by that name. Put its interpreter first, {_EXAMPLE}, "
                "or make it executable and start its path with ./."
            )
        raise InputError(f'There is no program "{one_line(first)}". Install it, or give its path.')

    def code_hash(self) -> str | None:
        """A digest of the scripts that the command names, or else of a program that it gives by path."""
        files = [self._path(script) for script in self._scripts if self._is_file(script)]
        if Path(self.words[0]).name != self.words[0] and (not files or _SCRIPT.fullmatch(self.words[0])):
            files.append(Path(self.program()))
        try:
            return digest([hashlib.sha256(file.read_bytes()).hexdigest() for file in files]) if files else None
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from error

    def _path(self, word: str) -> Path:
        return (self.home or Path()).absolute() / user_path(word)

    def _is_file(self, word: str) -> bool:
        return os.path.isfile(self._path(word))  # noqa: PTH113  (Path.is_file raises on a very long word.)

    def _read(self, words: Sequence[str]) -> Iterator[str]:
        """Yield each word as the name shows it, and note the scripts and keys among them."""
        for before, word in zip(["", *words], words, strict=False):
            name, equals, value = word.partition("=")
            spaced = len(word.split()) > 1 and not self._is_file(word)
            if _SCRIPT.fullmatch(word) and not spaced:
                self._scripts.append(word)
                yield word
            elif _FLAG.fullmatch(before) and not _FLAG.fullmatch(word) and is_secret(before, word):
                self.keys.append(word)
                yield "..."
            elif equals and not spaced and is_secret(name, value):
                self.keys.append(value)
                yield f"{name}=..." if _FLAG.fullmatch(name) else "..."
            elif _PLAIN.fullmatch(word) or (before == "-m" and _MODULE.fullmatch(word)):
                yield word
            else:
                self._hidden.append(word)
                self.doubtful += [word, value, word[2:] if word.startswith("-") else ""]
                self.keys += [part for part in (word, value) if embeds_secret(part) or looks_random(part)]
                if spaced:  # As after `sh -c`, it may be a command of its own.
                    list(self._read([part.strip("'\"") for part in word.split()]))
                yield "..."


def digest_suffix(hidden: Sequence[str]) -> str:
    """A suffix for a name, which tells hidden words apart without showing them."""
    return f" [{_slow_digest(digest(list(hidden)))}]" if hidden else ""


@cache
def _slow_digest(text: str) -> str:
    """Short and slow, so that it is a poor way to test guesses at a password."""
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"retail-audit", 200_000, 4).hex()


def _split(text: str) -> list[str]:
    try:
        words = shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise InputError(f"The command cannot be split into words ({error}). Check its quotes.") from error
    if not words or not words[0] or "\0" in text:
        raise InputError(f"cmd: needs a command, {_EXAMPLE}.")
    if _ASSIGNMENT.match(words[0]):
        variable = words[0].partition("=")[0]
        raise InputError(f"The command starts by setting {variable}. Set that in the environment, which it inherits.")
    if syntax := next(filter(_SHELL_SYNTAX.fullmatch, words), None):
        raise InputError(f"The command holds {syntax}, and is run without a shell. Use a script, or cmd:sh -c '...'.")
    return words
