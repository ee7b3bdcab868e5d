"""Runs that differ only in their budget, and so make one curve."""

from collections.abc import Sequence

from rollout.store.run import Run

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
    named = list(names)
    for first, *others in families:
        for place in (first, *others) if others else ():
            named[place] = f"{names[first]} to {names[others[-1]]}"
    return named


def _continues(run: Run, smaller: Run) -> bool:
    return _budget(run) > _budget(smaller) and _settings(run) == _settings(smaller)


def _budget(run: Run) -> int:
    return int(run.config["strategy"]["n"])


def _settings(run: Run) -> dict[str, object]:
    keys = run.manifest.fingerprint.items()
    return {key: value for key, value in keys if key not in _BUDGET_KEYS}
