"""Settles each pool's GPUs against what the cluster has or can get. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import replace

from actors.specs import Spec, specs_of
from rollout.config.run import RunConfig
from rollout.errors import UsageError
from rollout.solving import Stage


def settle_gpus(config: RunConfig, stage: Stage, nodes: Sequence[int]) -> RunConfig:
    """Give every pool a number of GPUs, or raise `UsageError` if they cannot all have theirs.

    `nodes` has the GPUs of each node that the cluster has or may add. By default a model takes a
    whole GPU for each rank. Models with one replica each share evenly where there are too few
    GPUs, and all use the CPU where there are none.
    """
    specs = {role: s for role, s in specs_of(config, stage).items() if s.kind != "grader"}
    pools = {spec.key: (role, spec) for role, spec in reversed(specs.items())}
    total = sum(nodes)
    least = {key: max(spec.replicas.min_replicas, 1) for key, (_, spec) in pools.items()}
    may_share = all(count == 1 for count in least.values())
    for sharers in range(1, len(pools) + 1 if may_share else 2):
        gpus = {key: _gpus(spec, total, sharers) for key, (_, spec) in pools.items()}
        if _fits([gpus[key] for key in pools for _ in range(least[key])], nodes):
            break
    else:
        if pools:
            asked = ", ".join(
                f"{role}: {least[key]} x {_gpus(spec, total, 1):g}"
                for key, (role, spec) in reversed(pools.items())
            )
            raise UsageError(
                f"the run needs more GPUs ({asked}) than the cluster can give ({total} in all, at "
                f"most {max(nodes, default=0)} on one node); lower min_replicas, gpus or "
                "tensor_parallel"
            )
    for role, spec in specs.items():
        most = spec.replicas.max_replicas
        if most and gpus[spec.key]:
            # No pool may grow into the GPUs that the others need to run at all.
            spare = total - sum(gpus[key] * least[key] for key in pools if key != spec.key)
            most = max(least[spec.key], min(most, math.floor(spare / gpus[spec.key] + 1e-6)))
        section = replace(spec.config, gpus=gpus[spec.key], max_replicas=most)
        config = replace(config, **{role: section})
    return config


def _gpus(spec: Spec, total: int, sharers: int) -> float:
    replicas = spec.replicas
    if replicas.gpus is not None:
        return replicas.gpus
    if replicas.tensor_parallel > 1:
        return replicas.tensor_parallel
    return math.floor(100 / sharers) / 100 if total and spec.loads_weights else 0


def _fits(replicas: Sequence[float], nodes: Sequence[int]) -> bool:
    """First fit, largest first. A replica stays within a node, and a fraction within a GPU."""
    whole, shared = [count for count in nodes if count], list[float]()
    for gpus in sorted(filter(None, replicas), reverse=True):
        place = next((i for i, left in enumerate(shared) if left + 1e-6 >= gpus), None)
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
