"""Keeps evaluation problems out of training sets, however they are typed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from rollout.base.hashing import hash63

_BOILERPLATE = 10
"""A passage that more evaluation problems than this share is an instruction, and no match."""
_SHORTEST = 4
"""Fewer words than this turn up by chance in other problems."""

_STYLE = re.compile(
    r"""
      \\ (left | right | displaystyle | text\w* | math(rm|bf|it)) \b    # \textbf, \mathrm
    | \\ [dt] (?=frac)                                                  # the \d of \dfrac
    """,
    re.VERBOSE,
)
_THOUSANDS = re.compile(
    r"""
    (?<=\d) (, | \{,\} | \\, | ,\\!) (?=\d{3}(?!\d))    # the mark in 1,000 or 1{,}000
    """,
    re.VERBOSE,
)
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(
    rf"""
      \d+ (?:\.\d+)?            # 3.14
    | [{_UNSPACED}]             # one character of Thai, Japanese or Chinese
    | [^\W\d_{_UNSPACED}]+      # apples
    | [-+*/=<>^]                # +
    """,
    re.VERBOSE,
)
_HYPHEN = re.compile(r"(?<=[^\W\d]{2})-(?=[^\W\d]{2})")
"""As in `twenty-one`, and not in `x-y`."""
_SIGNS = str.maketrans("\u2212\u2013\u00d7\u00f7", "--*/")


def words(text: str) -> list[str]:
    """Words, numbers and operators, without case, punctuation or LaTeX's styling."""
    text = unicodedata.normalize("NFKC", text).casefold().translate(_SIGNS)
    return _WORD.findall(_HYPHEN.sub(" ", _THOUSANDS.sub("", _STYLE.sub(" ", text))))


def normalised(text: str) -> str:
    return " ".join(words(text)) or text


def held_out(text: str, share: float, seed: int) -> bool:
    """It goes by the text, so copies of a problem fall on one side, in every run."""
    return hash63(f"{seed} {normalised(text)}") < share * 2**63


class Match(NamedTuple):
    reason: str
    place: int
    """Of the evaluation problem, among those that `Exclusions` was given."""
    words: str
    """What the two have in common."""


class Exclusions:
    def __init__(self, problems: Iterable[str], ngram: int) -> None:
        self._ngram = ngram
        self._whole: dict[str, int] = {}
        for place, text in enumerate(problems):
            self._whole.setdefault(normalised(text), place)
        counts: Counter[int] = Counter()
        first: dict[int, int] = {}
        self._sizes: set[int] = set()
        for text, place in self._whole.items():  # A short problem is a passage by itself.
            if (size := min(ngram, len(text.split()))) >= min(ngram, _SHORTEST) > 0:
                self._sizes.add(size)
                for passage in set(map(hash, _passages(text, [size]))):
                    counts[passage] += 1
                    first.setdefault(passage, place)
        self._shared = {key: place for key, place in first.items() if counts[key] <= _BOILERPLATE}

    def __len__(self) -> int:
        return len(self._whole)

    def match(self, problem: str) -> Match | None:
        """The evaluation problem that a problem is, or shares the most passages with."""
        if not self._whole:
            return None
        text = normalised(problem)
        if text in self._whole:
            return Match("is an evaluation problem", self._whole[text], text)
        found: dict[int, list[tuple[str, ...]]] = {}
        for passage in _passages(text, self._sizes):
            if (place := self._shared.get(hash(passage))) is not None:
                found.setdefault(place, []).append(passage)
        if not found:
            return None
        place = max(found, key=lambda place: len(found[place]))
        reason = f"holds an evaluation problem, or {self._ngram} of its words in a row"
        return Match(reason, place, " ".join(found[place][0]))


def _passages(text: str, sizes: Iterable[int]) -> list[tuple[str, ...]]:
    parts = tuple(text.split())
    return [parts[at : at + size] for size in sizes for at in range(len(parts) - size + 1)]
