"""Multiple choice: the options go into the problem's text, and the gold becomes a letter."""

import re
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from rollout.base.errors import UsageError
from rollout.problems.row import Row, fold
from rollout.problems.values import cell_text, gold_text, nested

_NOT_OPTIONS = "if this is not multiple choice, set problems.choices_column=none"


def option_columns(row: Row) -> tuple[str, ...]:
    """The columns of a file that has one for each option: A, B, C, or option_1, option_2."""
    columns = {fold(column): column for column in row.values}
    letters, numbers = ascii_uppercase.lower(), [str(number) for number in range(26)]
    for prefix, least in (("option", 2), ("choice", 2), ("", 3)):
        for labels in (letters, numbers, numbers[1:]) if prefix else (letters,):
            found = []
            for label in labels:
                if prefix + label not in columns:
                    break
                found.append(columns[prefix + label])
            if len(found) >= least:
                return tuple(found)
    return ()


@dataclass(frozen=True)
class Options:
    texts: tuple[str, ...]
    labels: tuple[str, ...]
    """What the file calls each option. The model always sees A, B, C."""

    def appended_to(self, question: str) -> str:
        lettered = list(zip(ascii_uppercase, self.texts, strict=False))
        bare = re.sub(r"[\s().:]", "", question)
        if all(re.sub(r"[\s().:]", "", letter + text) in bare for letter, text in lettered):
            return question
        return question + "\n\n" + "\n".join(f"{letter}. {text}" for letter, text in lettered)

    def letter(self, gold: str, kind: str | None) -> str:
        """The letter of the option that `gold` names. Every reading that fits must agree."""
        places = range(len(self.texts))
        label = gold.strip("().").upper()
        readings = {
            "letter": [place for place in places if self.labels[place] == label],
            "text": [place for place in places if gold_text(self.texts[place]) == gold],
            "index0": [place for place in places if str(place) == gold],
            "index1": [place for place in places if str(place + 1) == gold],
        }
        if not kind and readings["letter"]:  # The file's own labels may be numbers.
            del readings["index0"], readings["index1"]
        fits = {name: found for name, found in readings.items() if found and kind in (None, name)}
        letters = {ascii_uppercase[place] for found in fits.values() for place in found}
        if len(letters) == 1:
            return letters.pop()
        if not letters:
            raise UsageError(f'the gold "{gold[:60]}" names none of the options; {_NOT_OPTIONS}')
        fix = (
            f"set problems.choice_gold to {' or '.join(fits)}" if len(fits) > 1 else "give a letter"
        )
        raise UsageError(f'the gold "{gold[:60]}" may mean {" or ".join(sorted(letters))}; {fix}')


def read_options(value: Any) -> Options | None:
    """Options from a list, from {label: text}, or from {"label": [...], "text": [...]}."""
    labels: Any = None
    if isinstance(value := nested(value), dict):
        if isinstance(value.get("text"), list):
            labels, value = value.get("label"), value["text"]
        else:
            labels, value = list(value), list(value.values())
    if not isinstance(value, list):
        if not cell_text(value):
            return None
        value = [value]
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
            f'the options must be a list of 2 to 26 texts, as in ["1", "2"]; {_NOT_OPTIONS}'
        )
    if not all(name.isalpha() for name in names):
        return Options(tuple(texts), tuple(names))
    ordered = sorted(zip(names, texts, strict=True))
    # Options that bring their letters, as in "A) 21", would show them twice.
    bare = [re.fullmatch(rf"(?is)\(?{name}\s?[).:]\s*(.+)", text) for name, text in ordered]
    texts = [match[1] for match in bare if match] if all(bare) else [text for _, text in ordered]
    return Options(tuple(texts), tuple(sorted(names)))
