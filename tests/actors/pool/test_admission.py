"""How full a pool keeps engines that schedule as vLLM does, beside giving them everything."""

import asyncio
import random

import pytest

from rollout.config.settings import read_settings
from rollout.core.generation import GenerateRequest, Prefix, Sampling
from rollout.core.messages import Message
from rollout.loading.load import load
from rollout.runs.specs import specs_of
from rollout.serving import Capacity
from rollout_actors.local import LocalReplica
from rollout_actors.pool.load import QUEUE_FACTOR, REGROW_SECONDS, Fill, Holdings
from rollout_actors.pool.pools import Pools
from rollout_actors.pool.scouting import LOOKAHEAD, PATIENCE, Held
from rollout_actors.protocol import Ready
from tests.support.local import SIMULATED
from tests.support.paged import PagedEngine
from tests.support.virtual import run_virtually


def request(problem, length, prefix=""):
    """Its seed is the length of its output."""
    messages = (Message("user", f"problem {problem}"),)
    return GenerateRequest(messages, Sampling(1.0), length, Prefix(prefix))


def sizes(request):
    return (request.messages, request.prefix.text), 4 + len(request.prefix.text) // 4, request.seed


def all_at_once(problems, **engine):
    async def main():
        paged = PagedEngine(sizes, **engine)
        await asyncio.gather(*(paged.run(each) for problem in problems for each in problem))
        return asyncio.get_running_loop().time(), paged

    return run_virtually(main())


def pooled(problems, replicas=1, ended=lambda problem, admitted: None, **engine):
    """Problems are admitted as the scheduler admits them. Gives the seconds and the engines."""
    engines = []

    class Paged(LocalReplica):
        async def start(self):
            await super().start()
            self._engine = PagedEngine(sizes, **engine)
            engines.append(self._engine)
            return Ready(self._engine.capacity)

    async def main():
        counts = [f"generator.{key}={replicas}" for key in ("min_replicas", "max_replicas")]
        spec = specs_of(load(read_settings([*SIMULATED, *counts])), "generate")["generator"]
        pools, woken, results = Pools(Paged), asyncio.Event(), []
        _, leases = await pools.lease({"generator": spec}, woken.set)
        [(pool, lease)] = leases.items()
        await asyncio.sleep(1)
        for index, problem in enumerate(problems):
            while not pool.has_room:
                woken.clear()
                await woken.wait()
            affinity = pools.new_affinity()
            results.append(
                asyncio.gather(*(pool.submit(lease, affinity, each).future for each in problem))
            )
            results[-1].add_done_callback(lambda _, index=index: ended(index, len(results)))
            await asyncio.sleep(0)
        await asyncio.gather(*results)
        await pools.close()
        return asyncio.get_running_loop().time() - 1, engines

    return run_virtually(main())


def reasoning(count, seed, n=8):
    """Problems differ far more than one problem's solutions do."""
    rng = random.Random(seed)
    typical = [min(24_000, rng.lognormvariate(8.3, 0.8)) for _ in range(count)]
    return [
        [request(index, int(length * rng.uniform(0.8, 1.2))) for _ in range(n)]
        for index, length in enumerate(typical)
    ]


def test_rollouts_that_share_a_long_prefix_all_run_at_once():
    problems = [[request(index, 400, "word" * 6000) for _ in range(40)] for index in range(4)]
    seconds, [engine] = pooled(problems)
    assert (engine.most_running, engine.preemptions) == (160, 0)
    assert all_at_once(problems)[0] / seconds > 0.98


def test_short_outputs_of_unknown_length_soon_fill_the_batch():
    rng = random.Random(0)
    problems = [
        [request(index, 1 + int(rng.expovariate(1 / 400))) for _ in range(16)]
        for index in range(96)
    ]
    assert all_at_once(problems)[0] / pooled(problems)[0] > 0.98


def test_long_outputs_are_preempted_less_and_lose_no_time():
    problems = reasoning(60, seed=0)
    theirs, bare = all_at_once(problems, tokens=200_000, stride=256)
    ours, [engine] = pooled(problems, tokens=200_000, stride=256)
    assert theirs / ours > 0.98
    assert engine.preemptions < 0.7 * bare.preemptions


def test_an_engine_that_holds_less_than_it_claims_is_not_flooded():
    """Only 40 fit, where the tokens alone would let in the whole batch of 1,024."""
    rng = random.Random(0)
    problems = [[request(index, rng.randint(20, 100)) for _ in range(4)] for index in range(400)]
    _, [engine] = pooled(problems, tokens=80_000, state=1900, stride=2)
    assert 36 <= engine.most_running <= 41
    assert engine.most_waiting < 250


def test_scouts_shorten_the_tail_of_a_run(monkeypatch):
    def seconds():
        runs = [pooled(reasoning(80, seed), 4, tokens=100_000, stride=512) for seed in range(3)]
        return sum(seconds for seconds, _ in runs)

    scouted = seconds()
    monkeypatch.setattr(Held, "hold", lambda self, pending: False)
    assert scouted < 0.95 * seconds()


def test_a_short_problem_among_long_ones_is_not_starved_and_few_wait():
    problems = [[request(0, 100)] * 4] + [[request(index, 4000)] * 4 for index in range(1, 150)]
    open_for = []
    pooled(
        problems,
        ended=lambda i, admitted: open_for.append(admitted - i),
        tokens=16_000,
        stride=1024,
    )
    batch = QUEUE_FACTOR * 16_000 / 2000
    assert len(open_for) == 150
    assert max(open_for) * 4 < (PATIENCE + 1) * LOOKAHEAD * batch


@pytest.mark.parametrize("seed", range(5))
def test_a_problem_is_charged_one_prefix_for_as_long_as_it_has_a_request(seed):
    rng, holdings, held = random.Random(seed), Holdings(), []
    for _ in range(300):
        if held and rng.random() < 0.5:
            holdings.remove(*held.pop(rng.randrange(len(held))))
        else:
            problem = rng.randrange(5)
            held.append((problem, 1000 * problem, rng.randrange(100)))
            holdings.add(*held[-1])
        tokens = sum({prefix for _, prefix, _ in held}) + sum(output for *_, output in held)
        assert holdings.load(Capacity(10**9, 1), Fill()) * QUEUE_FACTOR == pytest.approx(
            tokens, abs=1e-6
        )


def test_a_batch_regrows_and_waits_longer_after_each_try_that_fails():
    fill = Fill()
    fill.lower()
    for spell in (REGROW_SECONDS, 4 * REGROW_SECONDS):
        fill.served(spell - 1)
        assert fill.batches < QUEUE_FACTOR
        fill.served(1)
        assert fill.batches == pytest.approx(QUEUE_FACTOR)
        fill.lower()
