"""Routing, scaling, GPUs and the breaker: the parts with no I/O."""

import random
from types import SimpleNamespace

import pytest

from rollout.config.settings import read_settings
from rollout.core.generation import GenerateRequest, Sampling
from rollout.core.outcome import Failure, Solved
from rollout.errors import UsageError
from rollout.loading.load import load
from rollout_actors.driver.breaker import Breaker
from rollout_actors.gpus import settle_gpus
from rollout_actors.pool.footprints import Footprints
from rollout_actors.pool.routing import route
from rollout_actors.pool.scaling import PoolScaling


@pytest.mark.parametrize(
    ("loads", "home", "chosen"),
    [
        ([0.6, 0.3], None, 1),
        ([0.6, 0.3], 0, 0),
        ([0.9, 0.3], 0, 1),
        ([1.2, 1.0], 0, 0),
        ([1.5, 1.0], 0, None),
        ([1.0, 1.0], None, None),
        ([], None, None),
    ],
)
def test_a_problem_stays_home_until_the_load_passes_the_margin(loads, home, chosen):
    replicas = [SimpleNamespace(load=load, place=place) for place, load in enumerate(loads)]
    found = route(None if home is None else replicas[home], replicas)
    assert (found and found.place) == chosen


def test_a_footprint_starts_cautious_and_weighs_long_outputs():
    footprints, request = Footprints(), GenerateRequest((), Sampling(1.0, max_tokens=20_000), 0)
    assert footprints.output(request) == 2048
    for length in [100, 100, 100, 1700] * 100:
        footprints.observe(request, length)
    assert footprints.output(request) == pytest.approx(730, rel=0.02)


def test_scaling_ignores_bursts_and_lulls():
    scaling = PoolScaling(least=0, most=4, idle_seconds=10)
    backlog = [0] * 3 + [9] + [1] * 3 + [2.5] * 4 + [0] * 5 + [2.5] + [0] * 12
    targets = [scaling.update(now, wanted) for now, wanted in enumerate(backlog)]
    assert targets == [0] * 3 + [1] * 6 + [3] * 18 + [0] * 2


def test_a_held_pool_does_not_grow_and_then_grows_by_doubling():
    scaling = PoolScaling(least=1, most=8, idle_seconds=3)
    targets = [scaling.update(now, backlog=8, held=now < 4) for now in range(13)]
    assert targets == [1] * 6 + [2] * 3 + [4] * 3 + [8]


def settled(nodes, *settings):
    both = ("generator.engine=vllm", "verifier.engine=transformers")
    config = load(read_settings([*both, *settings]))
    config = settle_gpus(config, "generate", nodes, need=lambda model: 1.0)
    return config.generator.gpus, config.verifier.gpus, config.generator.max_replicas


def test_gpus_follow_the_cluster():
    assert settled([0]) == (0, 0, None)
    assert settled([1]) == (0.5, 0.5, None)
    assert settled([0, 1, 1]) == (1, 1, None)
    assert settled([1], "generator.gpus=0.7", "verifier.gpus=0.3") == (0.7, 0.3, None)
    assert settled([8], "generator.tensor_parallel=2", "generator.max_replicas=9") == (2, 1, 3)
    assert settled([8], "generator.engine=simulated") == (0, 1, None)


@pytest.mark.parametrize(
    ("nodes", "settings", "shares"),
    [
        ([1], "", (0.75, None, 0.25)),
        ([1], "verifier.gpus=0.1", (0.9, None, 0.1)),
        ([1], "completer.model=small completer.engine=vllm", (0.6, 0.2, 0.2)),
        ([2], "completer.model=small completer.engine=vllm", (1, 0.5, 0.5)),
    ],
)
def test_the_smallest_models_share_a_gpu_by_their_needs(nodes, settings, shares):
    models = "generator.model=large generator.engine=vllm verifier.model=small verifier.engine=vllm"
    config = load(read_settings(f"{models} {settings}".split()))
    config = settle_gpus(config, "generate", nodes, lambda m: {"large": 3, "small": 1}[m.model])
    completer = config.completer and config.completer.gpus
    assert (config.generator.gpus, completer, config.verifier.gpus) == shares


@pytest.mark.parametrize(
    ("nodes", "settings"),
    [
        ([0], "generator.gpus=1"),
        ([0], "generator.tensor_parallel=2"),
        ([2, 2, 2], "generator.tensor_parallel=4"),
        ([2], "generator.min_replicas=3"),
        ([2], "generator.gpus=0.6 generator.min_replicas=2 verifier.gpus=0.6"),
    ],
)
def test_more_gpus_than_the_cluster_has_is_an_error(nodes, settings):
    with pytest.raises(UsageError, match="needs more GPUs"):
        settled(nodes, *settings.split())


def tripped(outcomes, failed_before=()):
    """Failures come back first, as they do in a real run."""
    breaker = Breaker(failed_before)
    for index in range(len(outcomes)):
        breaker.admit(str(index))
    for index, error in sorted(enumerate(outcomes), key=lambda pair: not pair[1]):
        breaker.settle(Failure(str(index), error, "why") if error else Solved(str(index), []))
    return breaker.tripped


def test_the_breaker_trips_only_when_nearly_every_problem_fails():
    assert tripped(["RequestError"] * 50) == "38 of the last 38 problems failed: why"
    assert tripped([None] * 100 + ["RequestError"] * 50)
    assert tripped(["ContextOverflow"] * 50)
    assert not tripped(random.Random(0).choices(["RequestError", None], k=1000))
    assert not tripped([None] + ["ContextOverflow"] * 100)
    assert not tripped(["RequestError"] * 50, failed_before={str(i) for i in range(50)})
