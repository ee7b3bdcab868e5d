"""Model sizes, and what tokens cost in FLOPs."""

import math
import re
from collections.abc import Mapping, Sequence

from rollout.analysis.scaling import Cost
from rollout.base.locations import absolute
from rollout.base.options import flag
from rollout.errors import UsageError
from rollout.store.run import Run

_SIZE = re.compile(
    r"""
    (?: (?P<run>.+) : )?                                # runs/big:
    (?P<role>generator|verifier) =                      # generator=
    (?P<number> \d{1,15} (?:\.\d+)? (?:e\+?\d\d?)? )    # 1.5, or 7e9
    (?P<unit>[kmbt]?)                                   # B
    """,
    re.IGNORECASE | re.VERBOSE,
)
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
_SMALLEST = 1000


def model_sizes(runs: Sequence[Run], given: Sequence[str]) -> list[dict[str, int]]:
    """Each run's sizes by role. `ROLE=SIZE` fills gaps, and `RUN:ROLE=SIZE` overrides one run's."""
    general: dict[str, int] = {}
    particular: dict[str, dict[str, int]] = {run.path: {} for run in runs}
    for text in given:
        match = _SIZE.fullmatch(text.strip())
        size = round(float(match["number"]) * _UNITS[match["unit"].lower()]) if match else 0
        if not match or size < _SMALLEST:
            raise UsageError(
                f'{flag("parameters")}: "{text}" is not [RUN:]ROLE=SIZE, such as generator=1.5B or '
                "runs/big:verifier=7e9"
            )
        if match["run"] and absolute(match["run"]) not in particular:
            raise UsageError(
                f"{flag('parameters')}: {match['run']} is not one of this report's runs"
            )
        sizes = particular[absolute(match["run"])] if match["run"] else general
        sizes[match["role"].lower()] = size
    return [general | run.manifest.parameters | particular[run.path] for run in runs]


def flops(cost: Cost, sizes: Mapping[str, int]) -> float | None:
    """Two for each parameter and computed token. Prompt tokens count where they are known."""
    read = 0 if math.isnan(cost.prompt) else cost.prompt
    total = 2 * sizes.get("generator", math.nan) * (cost.generated + read)
    if cost.verifier:
        total += 2 * sizes.get("verifier", math.nan) * cost.verifier
    return None if math.isnan(total) else total


def allowance(size_ratio: float, inference_ratio: float | None) -> float:
    """By how much a model may multiply its inference to match one `size_ratio` times larger.

    Snell et al. (2024) count pretraining too, by the ratio of inference to pretraining tokens.
    """
    return size_ratio + (3 * (size_ratio - 1) / inference_ratio if inference_ratio else 0)
