"""Seeded word problems whose every intermediate value is known, and a parser for their text."""

import itertools
import json
import random
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rollout.core.problem import Problem

_PLACES = ("shop", "farm", "school", "market", "bakery", "museum", "hotel", "club")
_THINGS = ("apples", "candles", "chairs", "cups", "eggs", "hats", "kites", "lamps", "pens", "plums")

_START = re.compile(r"A \w+ has (\d+) \w+\.((?: Then [^.]+\.)+) How many")
_EVENT = re.compile(r"Then it (?:buys (\d+) (?:packs of (\d+)|more)|sells (\d+)|doubles)")


class Operation(NamedTuple):
    symbol: str
    operand: int

    def apply(self, value: int) -> int:
        if self.symbol == "*":
            return value * self.operand
        return value + self.operand if self.symbol == "+" else value - self.operand


class Calculation(NamedTuple):
    start: int
    operations: tuple[Operation, ...]
    values: tuple[int, ...]
    """The true value after each operation."""


def generate(seed: int, min_operations: int, max_operations: int) -> Iterator[Problem]:
    """An endless series. Only `random()` is used: Python keeps its stream the same for good."""
    draw = random.Random(f"arithmetic {seed}").random

    def between(low: int, high: int) -> int:
        return low + int(draw() * (high - low + 1))

    for index in itertools.count():
        place = _PLACES[between(0, len(_PLACES) - 1)]
        things = _THINGS[between(0, len(_THINGS) - 1)]
        value = between(3, 20)
        sentences = [f"A {place} has {value} {things}."]
        operations = between(min_operations, max_operations)
        for _ in range(operations):
            choice = draw()
            if choice < 0.35 and value > 3:
                sold = between(2, min(value - 2, 15))
                event, value = f"sells {sold} {things}", value - sold
            elif choice < 0.45 and value < 30:
                event, value = f"doubles its number of {things}", value * 2
            elif choice < 0.65:
                packs, size = between(2, 5), between(2, 6)
                event, value = f"buys {packs} packs of {size} {things} each", value + packs * size
            else:
                bought = between(2, 15)
                event, value = f"buys {bought} more {things}", value + bought
            sentences.append(f"Then it {event}.")
        text = " ".join([*sentences, f"How many {things} does the {place} have now?"])
        row = json.dumps({"operations": operations})
        yield Problem(f"arithmetic-{seed}-{index}", text, str(value), row)


@lru_cache(maxsize=4096)
def parse(text: str) -> Calculation | None:
    """The calculation behind the last built-in problem in `text`, if there is one."""
    found = _START.findall(text)
    if not found:
        return None
    start, events = found[-1]
    operations = []
    for bought, size, sold in _EVENT.findall(events):
        if bought:
            operations.append(Operation("+", int(bought) * int(size or 1)))
        else:
            operations.append(Operation("-", int(sold)) if sold else Operation("*", 2))
    values = itertools.accumulate(operations, lambda v, op: op.apply(v), initial=int(start))
    return Calculation(int(start), tuple(operations), tuple(values)[1:])
