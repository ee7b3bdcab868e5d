"""When a verifier gets the scores that searches ask for."""

import asyncio
from dataclasses import replace

from rollout.config.settings import read_settings
from rollout.core.scoring import ScoreRequest, Scores
from rollout.loading.load import load
from rollout.runs.specs import specs_of
from rollout.serving import Capacity
from rollout_actors.local import LocalReplica
from rollout_actors.pool.pools import Pools
from rollout_actors.protocol import Ready
from tests.support.local import SIMULATED
from tests.support.virtual import run_virtually


def arrivals(searches, asking, gpus=0.5, pause_at=None):
    """After a first round of all the searches, `asking` of them ask again, 0.01 s apart.

    Gives the time at which the engine gets each of those.
    """
    times = []

    class Verifier:
        capacity, progress = Capacity(256, 1_000_000), 0

        async def run(self, request):
            times.append(asyncio.get_running_loop().time())
            return Scores("scored", 0.5, (0.5,), 50)

        async def close(self):
            pass

    class Replica(LocalReplica):
        async def start(self):
            await super().start()
            self._engine = Verifier()
            return Ready(Verifier.capacity)

    async def main():
        config = load(read_settings([*SIMULATED, "verifier.engine=simulated"]))
        config = replace(config, verifier=replace(config.verifier, gpus=gpus))
        pools, spec = Pools(Replica), specs_of(config, "generate")["verifier"]
        _, leases = await pools.lease({"verifier": spec}, lambda: None)
        [(pool, lease)] = leases.items()

        def ask(affinity):
            pending = pool.submit(lease, affinity, ScoreRequest("What?", ("So.",), False))
            pending.cohort = object()
            return pending.future

        affinities = [pools.new_affinity() for _ in range(searches)]
        await asyncio.gather(*map(ask, affinities))
        await asyncio.sleep(10 - asyncio.get_running_loop().time() + 0.1)
        times.clear()
        for index, affinity in enumerate(affinities[:asking]):
            if index == pause_at:
                pool.pause(lease)
            ask(affinity)
            await asyncio.sleep(0.01)
        await asyncio.sleep(5)
        await pools.close()

    run_virtually(main())
    return [round(time - 10.1, 3) for time in times]


def test_on_a_shared_gpu_an_eighth_of_the_searches_go_together():
    assert arrivals(searches=24, asking=6) == [0.02] * 3 + [0.05] * 3


def test_a_wave_that_does_not_fill_goes_within_a_second():
    first, second = arrivals(searches=24, asking=2)
    assert 0.5 <= first == second <= 1


def test_a_few_searches_never_wait():
    assert arrivals(searches=8, asking=3) == [0, 0.01, 0.02]


def test_a_verifier_with_a_gpu_of_its_own_gets_each_request_at_once():
    assert arrivals(searches=24, asking=3, gpus=1) == [0, 0.01, 0.02]


def test_a_paused_run_sends_no_wave():
    assert arrivals(searches=24, asking=6, pause_at=2) == []
