"""When a verifier gets its requests, beside a generator."""

import asyncio

import pytest

from rollout.config.settings import read_settings
from rollout.core.generation import GenerateRequest, Sampling
from rollout.core.messages import Message
from rollout.core.scoring import ScoreRequest, Scores
from rollout.loading.load import load
from rollout.runs.specs import specs_of
from rollout.serving import Capacity
from rollout_actors.local import LocalReplica
from rollout_actors.pool.pools import Pools
from rollout_actors.protocol import Ready
from tests.support.local import SIMULATED
from tests.support.virtual import run_virtually

SHARING = ("verifier.engine=simulated", "generator.gpus=0.5", "verifier.gpus=0.5")
ENDLESS = GenerateRequest((Message("user", "What?"),), Sampling(1.0), 0)
SCORE = ScoreRequest("What?", ("So.",))


class Recording:
    """Notes when each score request comes. It never ends a generation."""

    progress = 0

    def __init__(self, times, batch):
        self._times, self.capacity = times, Capacity(batch)

    async def run(self, request):
        if request == ENDLESS:
            await asyncio.Event().wait()
        self._times.append(asyncio.get_running_loop().time())
        return Scores("scored", 0.5, (0.5,), 50)

    async def close(self):
        pass


def arrivals(generating, scores, *settings, after_each=lambda pool, lease, pending: None):
    """Asks for a score every 0.01 s. Gives the seconds at which the verifier gets each."""
    times = []

    class Replica(LocalReplica):
        async def start(self):
            await super().start()
            self._engine = Recording(times, self._spec.replicas.max_requests or 256)
            return Ready(self._engine.capacity)

    async def main():
        specs = specs_of(load(read_settings([*SIMULATED, *SHARING, *settings])), "generate")
        pools = Pools(Replica)
        by_role, leases = await pools.lease(specs, lambda: None)
        generator, verifier = by_role["generator"], by_role["verifier"]
        for _ in range(generating):
            generator.submit(leases[generator], pools.new_affinity(), ENDLESS)
        await asyncio.sleep(1.1)
        began = asyncio.get_running_loop().time()
        for _ in range(scores):
            pending = verifier.submit(leases[verifier], pools.new_affinity(), SCORE)
            after_each(verifier, leases[verifier], pending)
            await asyncio.sleep(0.01)
        await asyncio.sleep(2)
        await pools.close()
        return [round(time - began, 3) for time in times]

    return run_virtually(main())


def test_a_wave_goes_with_half_as_many_requests_as_the_generator_has():
    assert arrivals(generating=6, scores=6) == [0.02] * 3 + [0.05] * 3


def test_a_wave_that_fills_the_verifier_goes():
    assert arrivals(100, 5, "verifier.max_requests=4") == [0.04] * 5


@pytest.mark.parametrize("replicas", [1, 2, 4])
def test_a_wave_never_makes_an_idle_verifier_look_like_the_bottleneck(replicas):
    """That would stop new problems, and the generator's growth."""
    seen = []

    def look_soon(pool, lease, pending):
        asyncio.get_running_loop().call_later(0.005, lambda: seen.append(pool.is_bottleneck))

    settings = ("verifier.max_requests=4", f"verifier.min_replicas={replicas}")
    arrivals(100, 20, *settings, after_each=look_soon)
    assert seen == [False] * 20


def test_a_wave_that_stays_small_goes_within_a_second():
    first, second = arrivals(generating=6, scores=2)
    assert 0.5 <= first == second <= 1


def test_nothing_waits_beside_an_idle_generator():
    assert arrivals(generating=0, scores=3) == [0, 0.01, 0.02]


@pytest.mark.parametrize("role", ["generator", "verifier"])
def test_nothing_waits_where_either_has_a_gpu_of_its_own(role):
    assert arrivals(100, 3, f"{role}.gpus=1") == [0, 0.01, 0.02]


@pytest.mark.parametrize(
    "end",
    [
        lambda pool, lease, pending: pool.pause(lease),
        lambda pool, lease, pending: pending.withdraw(),
    ],
)
def test_a_paused_or_withdrawn_request_is_not_sent(end):
    assert arrivals(generating=6, scores=2, after_each=end) == []
