"""Finds phrases in memos, and picks the commonest. Nothing here sees an action or a return."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from retail_audit.core.arrays import Bools
from retail_audit.core.redaction import Secrets

# viewer/static/search.js matches a quoted phrase by the same rules.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, in which each character counts as a word.
# Thai, Lao, Burmese, Khmer and Korean, in which a phrase may be any part of what stands between two spaces.
_RUN_TOGETHER = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\uac00-\ud7af]")
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark).startswith("M"))
_LETTER = rf"[^\W_{_UNSPACED}]"
_SPACED_OUT = r" \g<0> "
_BREAK = "|"
_TOKEN = re.compile(
    "|".join(
        [
            rf"(?:qu|[cdjlmnst]|(?:a|da|de|ne|su)ll)'(?={_LETTER})",  # French and Italian, as in "l'action".
            r"\d+(?:[.,]\d+)*",
            rf"{_LETTER}+(?:[{_MARKS}]+{_LETTER}*|'{_LETTER}+)*",  # Hindi's vowels are marks, and not letters.
            rf"(?<!{_LETTER})(?<!%)[+-](?=\$?\.?\d)",  # A sign, which the dash of "1%-2%" is not.
            f"[{_UNSPACED}<>=≤≥%\u2190-\u21ff\u25a0-\u27bf\u2b00-\u2bff\U0001f300-\U0001faff]",
            r"(?P<stop>[.,;:!?()\n|。、।،؛؟])",
        ]
    ),
    re.IGNORECASE,
)
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").fullmatch
_LONGEST = 4  # Words in a phrase.
_MOST_READ = 5000  # The memos from which phrases are drawn.
_CANDIDATES = 600
_NEARLY_ALL = 0.95
_ALIKE = 0.8  # The share of two phrases' memos that they have in common.
# A phrase neither starts nor ends with one of these. Negations and directions are not among them.
_FILLERS = frozenset(
    """a about after also am an and any are as at be because been before being but by can could did do does for from
    had has have he here i i'll i'm if in into is it it's its just may me might my of on or our she should since so some
    than that the their them then there these they this those to very was we were what when which while who will with
    would you your 的 了 是 在 和 我 < > = ≤ ≥ % + -""".split()  # noqa: SIM905
)


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2019", "'").replace("\u2212", "-")


def words_of(text: str) -> list[str]:
    """A text's words and signs in lower case, with a mark for each break between clauses."""
    return [_BREAK if found["stop"] else found[0].casefold() for found in _TOKEN.finditer(_plain(text))]


def _as_written(phrase: Sequence[str], memo: str) -> str:
    """Some words with what stands between them in a memo that has them, such as the slash of "p/e"."""
    words, spans = words_of(memo), [found.span() for found in _TOKEN.finditer(_plain(memo))]
    first = next(at for at in range(len(words)) if tuple(words[at : at + len(phrase)]) == phrase)
    written = _plain(memo)[spans[first][0] : spans[first + len(phrase) - 1][1]]
    return " ".join(re.sub(r'[*_`"]', " ", written).lower().split())


def _key(words: Sequence[str]) -> str:
    return f" {' '.join(_RUN_TOGETHER.sub(_SPACED_OUT, ' '.join(words)).strip(_BREAK + ' ').split())} "


def key_of(phrase: str) -> str:
    """What two spellings of one phrase share. It is empty if the phrase has no word."""
    return _key(words_of(phrase)).strip()


class Memos:
    """Some decisions' memos. A phrase is matched as whole words, in any letter case."""

    def __init__(self, texts: Sequence[str]) -> None:
        numbers: dict[str, int] = {}
        self._numbers = np.array([numbers.setdefault(text, len(numbers)) for text in texts], dtype=np.int64)
        self._texts = list(numbers)
        self._keys = pd.Series([_key(words_of(text)) for text in numbers], dtype="str")

    def saying(self, phrase: str) -> Bools:
        return self._keys.str.contains(f" {key_of(phrase)} ", regex=False).to_numpy(bool)[self._numbers]

    def commonest(self, most: int) -> list[str]:
        """The phrases in most memos, but for those in nearly all. Of phrases that come together, the longest stands."""
        drawn = np.random.default_rng(0).permutation(self._numbers)[:_MOST_READ]
        scrub = Secrets().scrub  # A log's memos may quote a key, which must not become a phrase.
        memos = [scrub(self._texts[number]) for number in drawn]
        found = [set(_phrases_in(words_of(memo))) for memo in memos]
        counts = Counter(phrase for own in found for phrase in own)
        usable = [phrase for phrase, times in counts.items() if 1 < times <= _NEARLY_ALL * len(drawn)]
        usable.sort(key=lambda phrase: (-counts[phrase], -len(phrase), phrase))
        chosen: list[tuple[tuple[str, ...], Bools]] = []
        for phrase in usable[:_CANDIDATES]:
            marks = np.array([phrase in own for own in found])
            twin = next((at for at, (_, other) in enumerate(chosen) if _alike(marks, other)), None)
            if twin is None and len(chosen) < most:
                chosen.append((phrase, marks))
            elif twin is not None and len(phrase) > len(chosen[twin][0]):
                chosen[twin] = phrase, chosen[twin][1]
        return [
            _as_written(phrase, next(memo for memo, own in zip(memos, found, strict=True) if phrase in own))
            for phrase, _ in chosen
        ]


def _alike(one: Bools, other: Bools) -> bool:
    return bool(np.count_nonzero(one & other) >= _ALIKE * np.count_nonzero(one | other))


def _phrases_in(words: Sequence[str]) -> Iterator[tuple[str, ...]]:
    for start, first in enumerate(words):
        if first in _FILLERS:
            continue
        is_unspaced = bool(_IS_UNSPACED(first))
        for end, last in enumerate(words[start : start + _LONGEST], start + 1):
            if last == _BREAK or last[0].isdigit():
                break
            if last not in _FILLERS and end - start > is_unspaced:
                yield tuple(words[start:end])
