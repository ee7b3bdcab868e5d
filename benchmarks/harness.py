"""What the benchmarks share: sides take turns, and a figure is a median with its range.

It imports only the standard library, so that it runs in every environment.
"""

import argparse
import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any

WARM_UP = -1
"""The number of the turn that a side may take as it starts. It is not measured."""


@dataclass(frozen=True)
class Timed:
    work: int
    unit: str
    seconds: float
    counts: str = ""
    """Printed beside the time."""
    output: Any = None
    """For comparing what the sides made."""
    card_seconds: float | None = None
    """What a simulated card's steps add up to, without its idle time."""

    @property
    def rate(self) -> float:
        return self.work / self.seconds

    def __str__(self) -> str:
        text = f"{self.work:,} {self.unit} in {self.seconds:,.2f} s, {self.rate:,.1f} a second"
        return f"{text}; {self.counts}" if self.counts else text


Side = contextlib.AbstractContextManager[Callable[[int], Timed]]
"""Entering it is the start-up. It gives a function from the number of a pair to its result."""


def options(doc: str, **defaults: Any) -> argparse.Namespace:
    """The command line: an option for each of `defaults`, and those that all benchmarks take."""
    parser = argparse.ArgumentParser(
        description=doc, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, value in {"pairs": 3, **defaults}.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=type(value), default=value, help="default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="SIDE", help="leave the other sides out")
    return parser.parse_args()


def alternate(sides: Mapping[str, Side], args: argparse.Namespace) -> dict[str, list[Timed]]:
    """Start each side once. Then each takes one turn in each pair, and the order reverses."""
    if unknown := set(args.only or ()) - set(sides):
        raise SystemExit(f"--only: no side is called {min(unknown)}; choose from {list(sides)}")
    print(", ".join(f"{name}={value}" for name, value in vars(args).items() if value is not None))
    with contextlib.ExitStack() as stack:
        turns = {}
        for name in args.only or sides:
            began = time.perf_counter()
            turns[name] = stack.enter_context(sides[name])
            print(f"start-up, {name}: {time.perf_counter() - began:.1f} s", flush=True)
        results: dict[str, list[Timed]] = {name: [] for name in turns}
        for pair in range(args.pairs):
            for name in reversed(turns) if pair % 2 else turns:
                results[name].append(turns[name](pair))
                print(f"pair {pair + 1}, {name}: {results[name][-1]}", flush=True)
    return results


def median_and_range(values: Iterable[float]) -> str:
    values = sorted(values)
    middle = median(values)
    style = ",.0f" if middle >= 100 else ".3f"
    return f"{middle:{style}} ({values[0]:{style}} to {values[-1]:{style}})"


def report(label: str, values: Iterable[float], goal: float | None = None) -> None:
    values = list(values)
    line = f"{label}: {median_and_range(values)}"
    if goal:
        line += f"; {'meets' if median(values) >= goal else 'MISSES'} the goal of {goal:g}"
    print(line, flush=True)


def compare(
    sides: Mapping[str, Side], args: argparse.Namespace, goals: Mapping[str, float]
) -> dict[str, list[Timed]]:
    """Report each side's rate, and the ratio of the first side's to each of the others'."""
    results, (ours, *others) = alternate(sides, args), sides
    for name, turns in results.items():
        report(f"{name}, {turns[0].unit} a second", (turn.rate for turn in turns))
    for name in others:
        if ours in results and name in results:
            pairs = zip(results[ours], results[name], strict=True)
            report(f"{ours} over {name}", (a.rate / b.rate for a, b in pairs), goals.get(name))
    return results
