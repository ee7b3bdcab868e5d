"""The kinds of thing that an answer can be."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from rollout.grading.units import NO_UNIT, Unit

MAX_ANSWER = 1000
"""Characters. This bounds the time that reading an answer takes."""


@dataclass(frozen=True)
class Value:
    text: str
    """Normalised LaTeX, without the unit."""


@dataclass(frozen=True)
class Amount(Value):
    number: Fraction | None
    """None for a formula, which only sympy can work out."""
    unit: Unit = NO_UNIT


@dataclass(frozen=True)
class Relation(Value):
    """An equation, an inequality or a set expression, left whole for sympy."""


@dataclass(frozen=True)
class Named(Value):
    """`x = 5`, or `x > 5` as a name for an interval."""

    name: str
    value: Value


@dataclass(frozen=True)
class Qualified(Value):
    """`2k for odd k`: a value, and a condition that may or may not change it."""

    value: Value
    condition: str


@dataclass(frozen=True)
class Measured(Value):
    """A time, a tuple or a numeral with a unit after it."""

    value: Value
    unit: Unit


@dataclass(frozen=True)
class Option(Value):
    """`(C) 12`, which stands for both its letter and its value."""

    letter: Value
    value: Value


@dataclass(frozen=True)
class Collection(Value):
    brackets: str
    """`()`, `[)` and so on, or empty for a bare list. `{}` is a set, `U` a union and `:` a ratio.
    `M` is a matrix of rows, `R` one row and `V` one column."""
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Clock(Value):
    """A time of day, or a ratio that looks like one."""

    hour: int
    rest: tuple[int, ...]
    afternoon: bool | None


@dataclass(frozen=True)
class Numeral(Value):
    digits: str
    base: int


@dataclass(frozen=True)
class Words(Value):
    """Text, in lower case and without punctuation."""


def formulas(value: Value) -> Iterator[str]:
    """The parts of a value that only sympy can work out."""
    match value:
        case Amount(number=None) | Relation():
            yield value.text
        case Named() | Option() | Measured() | Qualified():
            yield from formulas(value.value)
        case Collection():
            for item in value.items:
                yield from formulas(item)
