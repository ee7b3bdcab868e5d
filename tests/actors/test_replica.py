import asyncio

from rollout.core.generation import GenerateRequest, Prefix, Sampling
from rollout.core.messages import Message
from rollout.core.trace import SharedTrace, Trace
from rollout.loading.load import load
from rollout.runs.specs import specs_of
from rollout_actors import replica


def test_a_deep_step_waits_for_company_only_while_others_run(monkeypatch):
    monkeypatch.setattr(replica, "_HOLD_SHARE", 1e9)
    monkeypatch.setattr(replica, "_MAX_HOLD_SECONDS", 1e9)
    monkeypatch.setattr(replica, "_POLL_SECONDS", 1e9)
    config = load({"generator": {"engine": "simulated"}})
    shared = SharedTrace.of(Trace("So ")).prefix()

    async def collected_before_the_second_ends(prefix):
        hosted = replica.Replica(specs_of(config, "generate")["generator"])
        await hosted.start()
        run, may_end = hosted._engine.run, asyncio.Event()

        async def gated(request):
            assert type(request.prefix) is Prefix
            await (may_end.wait() if request.seed else asyncio.sleep(0.001))
            return await run(request)

        hosted._engine.run = gated
        asked = (Message("user", "What?"),), Sampling(1.0)
        await hosted.submit([(seed, GenerateRequest(*asked, seed, prefix)) for seed in (0, 1)], [])
        first = hosted._running[0]
        collecting = asyncio.create_task(hosted.collect())
        await first
        for _ in range(5):
            await asyncio.sleep(0)
        early = collecting.done()
        may_end.set()
        return early, [ticket for ticket, _ in (await collecting).results]

    assert asyncio.run(collected_before_the_second_ends(shared)) == (False, [0, 1])
    assert asyncio.run(collected_before_the_second_ends(Prefix("So "))) == (True, [0])
