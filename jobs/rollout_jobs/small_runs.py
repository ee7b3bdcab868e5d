"""Which runs a command carries out in its own process, since starting Ray takes seconds."""

import os
import sys

from rollout.config.run import RunConfig
from rollout.core.outcome import Stage
from rollout.models.machine import has_cuda
from rollout.runs.plan import ASSUMED_STEPS
from rollout.runs.prepare import Prepared
from rollout.runs.specs import specs_of
from rollout_actors.cluster.address import names_a_cluster

MOST_REQUESTS = 256


def needs_ray(prepared: Prepared) -> bool:
    return work_needs_ray(prepared.config, prepared.stage, _requests(prepared))


def work_needs_ray(config: RunConfig, stage: Stage, requests: int) -> bool:
    """Not if it only grades, or if it is small and one replica of each model will do, on no GPU.

    A cluster is always used, as it tells whether the output will last. `RAY_ADDRESS=local` asks
    for a private one.
    """
    specs = specs_of(config, stage)
    models = [spec.replicas for role, spec in specs.items() if role != "grader"]
    if not models:
        return names_a_cluster()
    if os.environ.get("RAY_ADDRESS") or _has_joined_ray() or requests > MOST_REQUESTS:
        return True
    if any(model.gpus or model.min_replicas > 1 for model in models):
        return True
    engines = {model.engine for model in models} - {"openai", "simulated"}
    return bool(engines) and (engines != {"transformers"} or has_cuda())


def _requests(prepared: Prepared) -> int:
    strategy, todo = prepared.config.strategy, prepared.todo
    bounds = strategy.bounds(prepared.config.steps.max_count or ASSUMED_STEPS)
    return todo.remaining * bounds.requests * max(todo.most_solutions, 1)


def _has_joined_ray() -> bool:
    """A program that has not imported Ray has not, and need not wait for the import."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())
