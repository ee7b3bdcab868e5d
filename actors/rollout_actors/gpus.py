"""Settles each pool's GPUs against what the cluster has or can get."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rollout.config.model import ModelConfig
from rollout.config.run import RunConfig
from rollout.core.outcome import Stage
from rollout.errors import UsageError
from rollout.models.resolve import vllm_needs_gpu
from rollout.models.size import memory_needed
from rollout.runs.specs import Spec, specs_of

_SLACK = 1e-6


def settle_gpus(
    config: RunConfig,
    stage: Stage,
    nodes: Sequence[int],
    need: Callable[[ModelConfig], float] = memory_needed,
) -> RunConfig:
    """Give every pool a number of GPUs, or raise `UsageError` if they cannot all have theirs.

    `nodes` has the GPUs of each node that the cluster has or may add. By default a model takes a
    whole GPU for each rank, and all use the CPU where there is none. Where there are too few,
    the smallest models share one, in proportion to their `need` of memory.
    """
    specs = {role: s for role, s in specs_of(config, stage).items() if s.kind != "grader"}
    roles = {spec.key: role for role, spec in reversed(specs.items())}
    pools = {role: spec for role, spec in specs.items() if roles[spec.key] == role}
    total = sum(nodes)
    least = {role: max(spec.replicas.min_replicas, 1) for role, spec in pools.items()}
    for gpus in _layouts(pools, total, need):
        if _fits([gpus[role] for role in pools for _ in range(least[role])], nodes):
            break
    else:
        asked = ", ".join(f"{r}: {least[r]} x {_gpus(spec, total):g}" for r, spec in pools.items())
        raise UsageError(
            f"the run needs more GPUs ({asked}) than the cluster can give ({total} in all, at "
            f"most {max(nodes, default=0)} on one node); lower min_replicas, gpus or "
            "tensor_parallel"
        )
    settled: dict[str, Any] = {}
    for role, spec in specs.items():
        pool = roles[spec.key]
        most = spec.replicas.max_replicas
        if not gpus[pool] and spec.replicas.engine == "vllm" and vllm_needs_gpu():
            raise UsageError(
                f'{role}.engine: this vLLM needs a GPU, and it has none; set this to "transformers"'
            )
        if most and gpus[pool]:
            # No pool may grow into the GPUs that the others need to run at all.
            spare = total - sum(gpus[other] * least[other] for other in pools if other != pool)
            most = max(least[pool], min(most, math.floor(spare / gpus[pool] + _SLACK)))
        settled[role] = replace(spec.replicas, gpus=gpus[pool], max_replicas=most)
    return replace(config, **settled)


def _layouts(
    pools: Mapping[str, Spec], total: int, need: Callable[[ModelConfig], float]
) -> Iterator[dict[str, float]]:
    """Each pool's GPUs for a replica, from no sharing to the most."""
    apart = {role: _gpus(spec, total) for role, spec in pools.items()}
    yield apart
    models = {role: spec.replicas for role, spec in pools.items()}
    if any(model.min_replicas > 1 for model in models.values()):
        return
    needs = {role: need(m) for role, m in models.items() if m.gpus is None and apart[role] == 1}
    beside_fractions = 1 - sum(gpus for gpus in apart.values() if gpus < 1)
    smallest_first = sorted(needs, key=needs.__getitem__)
    for count in range(1, len(needs) + 1):
        sharing = smallest_first[:count]
        together = sum(needs[role] for role in sharing)
        for room in (1, beside_fractions):
            shares = {r: math.floor(100 * room * needs[r] / together + _SLACK) for r in sharing}
            if min(shares.values()) > 0:
                yield apart | {role: share / 100 for role, share in shares.items()}


def _gpus(spec: Spec, total: int) -> float:
    replicas = spec.replicas
    if replicas.gpus is not None:
        return replicas.gpus
    if replicas.tensor_parallel > 1:
        return replicas.tensor_parallel
    return 1 if total and spec.loads_weights else 0


def _fits(replicas: Sequence[float], nodes: Sequence[int]) -> bool:
    """First fit, largest first. A replica stays within a node, and a fraction within a GPU."""
    whole = [count for count in nodes if count]
    shared: list[float] = []
    for gpus in sorted(filter(None, replicas), reverse=True):
        place = next((i for i, left in enumerate(shared) if left + _SLACK >= gpus), None)
        if place is not None:
            shared[place] -= gpus
            continue
        place = next((i for i, left in enumerate(whole) if left >= gpus), None)
        if place is None:
            return False
        whole[place] -= math.ceil(gpus)
        if gpus < 1:
            shared.append(1 - gpus)
    return True
