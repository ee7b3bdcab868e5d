"""Multiple choice: the options go into the problem's text, and the gold becomes a letter."""

import re
from dataclasses import dataclass
from itertools import product
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from rollout.base.hashing import hash63
from rollout.errors import UsageError
from rollout.problems.row import Row, fold
from rollout.problems.values import MISSING, cell_text, gold_text, nested

READINGS = ("letter", "text", "index0", "index1")
NOT_OPTIONS = "if this is not multiple choice, set problems.choices_column=none"

_PREFIXES = ("option", "choice", "answer", "ending", "opt", "op", "sol", "")
_WRONG_ANSWER = re.compile(r"((incorrect|wrong)(answer|option|choice)|distractor)(\d+|[a-e])")
_BETWEEN_LETTERS = re.compile(r"\b(?:and|AND)\b|[\s,;、()\[\]]")
_MARKS = (r"\({}\)", r"{} ?\)", r"{}[.:](?=\s)", r"{}[.、\uff0e]")
"""How the options in one string are lettered: (A), A), A. and the same with no space."""


def option_columns(row: Row) -> tuple[str, ...]:
    """The columns of a file that has one for each option: A, B, C, or option_1, option_2."""
    columns = {fold(column): column for column in row.values}
    letters, numbers = ascii_uppercase.lower(), [str(number) for number in range(26)]
    for prefix in _PREFIXES:
        for labels in (letters, numbers, numbers[1:]) if prefix else (letters,):
            found = []
            for label in labels:
                if prefix + label not in columns:
                    break
                found.append(columns[prefix + label])
            # Two columns named answer_1 and answer_2 are more often two models' answers.
            if len(found) >= (3 if prefix in ("", "answer") else 2):
                return tuple(found)
    return ()


def wrong_answer_columns(row: Row) -> tuple[str, ...]:
    """The columns of a file that keeps the wrong options apart, as GPQA and SciQ do."""
    numbered = [column for column in row.values if _WRONG_ANSWER.fullmatch(fold(column))]
    listed = [*row.spellings("incorrect_answers"), *row.spellings("distractors")]
    return (*numbered, *(column for column in listed if isinstance(row.get(column), list)))


@dataclass(frozen=True)
class Options:
    texts: tuple[str, ...]
    labels: tuple[str, ...]
    """What the file calls each option. The model always sees A, B, C."""

    def lines(self) -> str:
        return "\n".join(map("{}. {}".format, ascii_uppercase, self.texts))

    def appended_to(self, question: str) -> str:
        lettered = zip(ascii_uppercase, self.texts, strict=False)
        bare = re.sub(r"[\s().:]", "", question)
        if all(re.sub(r"[\s().:]", "", letter + text) in bare for letter, text in lettered):
            return question
        return f"{question}\n\n{self.lines()}"

    def shuffled(self, seed: str) -> tuple["Options", str]:
        """The different options in an order that `seed` decides, and the first one's letter."""
        texts = sorted(set(self.texts), key=lambda text: hash63(f"{seed} {text}"))
        letters = tuple(ascii_uppercase[: len(texts)])
        return Options(tuple(texts), letters), letters[texts.index(self.texts[0])]

    def readings(self, gold: str, only: str | None = None) -> dict[str, str]:
        """The letters that `gold` means under each of `READINGS` that fits it.

        They are empty where it is the text of two options.
        """
        letters = ascii_uppercase[: len(self.texts)]
        fits = {}
        if named := self._labelled(gold):
            fits["letter"] = ", ".join(letters[place] for place in named)
        if same := [at for at, text in enumerate(self.texts) if gold_text(text) == gold]:
            fits["text"] = letters[same[0]] if len(same) == 1 else ""
            if len(named) > 1:  # The option "AB" is likelier than the options A and B.
                del fits["letter"]
        if gold.isdecimal() and len(gold) <= 2 and (only or not named):
            for name, place in (("index0", int(gold)), ("index1", int(gold) - 1)):
                if 0 <= place < len(letters):
                    fits[name] = letters[place]
        return {name: found for name, found in fits.items() if only in (None, name)}

    def _labelled(self, gold: str) -> list[int]:
        """The places of the labels in "b", "(B)", "B. Paris", "AD" or "A and D"."""
        if (label := gold.strip("().").upper()) in self.labels:
            return [self.labels.index(label)]
        if match := re.fullmatch(r"(?s)\(?(\w)[).:]\s*(.+)", gold):
            pairs = list(zip(self.labels, self.texts, strict=True))
            if (pair := (match[1].upper(), match[2])) in pairs:
                return [pairs.index(pair)]
        several = _BETWEEN_LETTERS.sub("", gold)
        are_different = len(set(several)) == len(several)
        if several.isalpha() and are_different and set(several) <= set(self.labels):
            return sorted(map(self.labels.index, several))
        return []


def _divided(text: str) -> list[str]:
    """The options in "A) 3 B) 5", in "a ) 3 , b ) 5" or on lines of their own."""
    for letters, mark in product((ascii_uppercase, ascii_lowercase), _MARKS):
        if not re.match(mark.format(letters[0]), text):
            continue
        # Lines are the surer sign, since an option may well mention "vitamin B. ".
        for before in (r"\s*\n\s*", r"\s*[,;]?\s+"):
            rest, options = re.sub(mark.format(letters[0]), "", text, count=1), []
            for letter in letters[1:]:
                option, *following = re.split(before + mark.format(letter), rest)
                if len(following) > 1:
                    raise UsageError(f"the options hold the letter {letter} twice; give a list")
                options.append(option)
                if not following:
                    break
                rest = following[0]
            if len(options) > 1:
                return options
    return [text]


def read_options(value: Any) -> Options | None:
    """Options from a list of texts or of {"label", "text"}, from {label: text}, from
    {"label": [...], "text": [...]}, or from one string that letters them."""
    labels: Any = None
    if isinstance(value := nested(value), dict):
        if isinstance(value.get("text"), list):
            labels, value = value.get("label"), value["text"]
        else:
            labels, value = list(value), list(value.values())
    elif not isinstance(value, list):
        value = [] if cell_text(value) in MISSING else _divided(cell_text(value))
    elif value and all(isinstance(option, dict) for option in value):
        labels = [option.get("label", option.get("key")) for option in value]
        labels = labels if all(labels) else None
        value = [option.get("text", option.get("value", option)) for option in value]
    texts = [cell_text(option) for option in value]
    while texts and not texts[-1]:
        texts.pop()
    if not texts:
        return None
    names = [cell_text(label).upper() for label in labels or ascii_uppercase][: len(texts)]
    if (
        not 2 <= len(texts) <= 26
        or len(names) < len(texts)
        or any(len(name) > 2 for name in names)
        or any(isinstance(option, list | dict) for option in value)
    ):
        raise UsageError(
            f'the options must be a list of 2 to 26 texts, as in ["1", "2"]; {NOT_OPTIONS}'
        )
    if not all(name.isalpha() for name in names):
        return Options(tuple(texts), tuple(names))
    ordered = sorted(zip(names, texts, strict=True))
    # Options that bring their letters, as in "A) 21", would show them twice.
    bare = [re.fullmatch(rf"(?is)\(?{name}\s?[).:]\s*(.+)", text) for name, text in ordered]
    texts = [match[1] for match in bare if match] if all(bare) else [text for _, text in ordered]
    return Options(tuple(texts), tuple(sorted(names)))
