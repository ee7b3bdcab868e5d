"""Runs that differ only in their budget, and so make one curve."""

import re
from collections.abc import Sequence

from rollout.store.run import Run

_NUMBER = re.compile(r"\d+")
_BUDGET_KEYS = ("strategy.n", "strategy.chains")


def family_names(runs: Sequence[Run], names: Sequence[str]) -> list[str]:
    """For each run, a name that its family shares. A run that is alone keeps its own."""
    families: list[list[int]] = []
    for place in sorted(range(len(runs)), key=lambda place: _budget(runs[place])):
        family = next((f for f in families if _continues(runs[place], runs[f[-1]])), None)
        if family:
            family.append(place)
        else:
            families.append([place])
    members = [[names[place] for place in family] for family in families]
    joined = [_joined(each) for each in members]
    named = list(names)
    for family, each, name in zip(families, members, joined, strict=True):
        for place in family:
            # Curves are told apart by name, and `run1` to `run4` may be two of them.
            named[place] = name if joined.count(name) == 1 else _range(each)
    return named


def _range(names: Sequence[str]) -> str:
    return f"{names[0]} to {names[-1]}" if len(names) > 1 else names[0]


def _joined(names: Sequence[str]) -> str:
    """`beam-4` and `beam-16` give `beam-*`. Names that differ in more than numbers give a range."""
    numbers = [_NUMBER.findall(name) for name in names]
    if len({_NUMBER.sub("*", name) for name in names}) > 1:
        return _range(names)
    shared = (each[0] if len(set(each)) == 1 else "*" for each in zip(*numbers, strict=True))
    return _NUMBER.sub(lambda _: next(shared), names[0])


def _continues(run: Run, smaller: Run) -> bool:
    return _budget(run) > _budget(smaller) and _settings(run) == _settings(smaller)


def _budget(run: Run) -> int:
    return int(run.config["strategy"]["n"])


def _settings(run: Run) -> dict[str, object]:
    keys = run.manifest.fingerprint.items()
    return {key: value for key, value in keys if key not in _BUDGET_KEYS}
