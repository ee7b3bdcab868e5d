"""How full beam search keeps many replicas, and how many cache hits it keeps (simulated).

    python -m benchmarks.fleet

The real driver, scheduler, pools and replicas run in one process and in virtual time, so this
measures routing and admission, and not the CPU. Each solution starts with log-normal reasoning.
The ramp-up ends when the first problem is finished, and the tail starts when the last is admitted.
"""

import asyncio
import contextlib
import tempfile
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from benchmarks.harness import Timed, alternate, options, report
from benchmarks.runs import Workload
from rollout.runs.prepare import prepare
from rollout_actors.local import LocalReplica
from tests.support.local import LocalScheduler, driver_of
from tests.support.virtual import run_virtually

TOKEN_SECONDS, NETWORK_SECONDS = 0.025, 0.002


class Distant(LocalReplica):
    @property
    def decoding(self) -> int:
        """The requests in its batch. Any others wait for a place."""
        ready = self._spec.kind == "generator" and hasattr(self, "_engine")
        return min(len(self._running), self._engine.capacity.requests) if ready else 0

    async def submit(self, mail):
        await asyncio.sleep(NETWORK_SECONDS)
        await super().submit(mail)
        await asyncio.sleep(NETWORK_SECONDS)

    async def collect(self):
        await asyncio.sleep(NETWORK_SECONDS)
        collected = await super().collect()
        await asyncio.sleep(NETWORK_SECONDS)
        return collected


class Watched(LocalScheduler):
    """Notes the time and the requests being decoded, at each report between ramp-up and tail."""

    def __init__(self, problems: int) -> None:
        super().__init__(self._launch_distant)
        self._replicas: list[Distant] = []
        self.steady: list[tuple[float, int]] = []
        self._to_come, self._finished_any = problems, False

    async def exchange(self, tasks):
        news = await super().exchange(tasks)
        self._to_come -= len(tasks)
        self._finished_any |= bool(news.outcomes)
        if self._finished_any and self._to_come + news.waiting:
            decoding = sum(replica.decoding for replica in self._replicas)
            self.steady.append((asyncio.get_running_loop().time(), decoding))
        return news

    def _launch_distant(self, spec) -> Distant:
        self._replicas.append(Distant(spec))
        return self._replicas[-1]


class Shares(NamedTuple):
    busy: float
    """Between ramp-up and tail."""
    busy_throughout: float
    cache_hits: float


async def search(workload: Workload, pair: int, replicas: int) -> Timed:
    config = workload.of(pair, {"generator": {"min_replicas": replicas}})
    with tempfile.TemporaryDirectory() as output:
        job = prepare(replace(config, output=output))
        driver, scheduler = driver_of(job), Watched(job.todo.total)
        stopped = await driver.run(scheduler)
        seconds = asyncio.get_running_loop().time()
        await scheduler.close()
    if stopped or driver.progress.failed or len(scheduler.steady) < 2:
        raise SystemExit(stopped or "problems failed, or were too few to reach a steady state")
    (began, *_, ended), decoding = zip(*scheduler.steady, strict=True)
    tally, places = driver.progress.tally, replicas * config.generator.max_requests
    shares = Shares(
        fmean(decoding) / places,
        tally.generated_tokens * TOKEN_SECONDS / seconds / places,
        tally.cached_tokens / tally.prompt_tokens,
    )
    counts = (
        f"{shares.busy:.1%} busy from {began:,.0f} to {ended:,.0f} s; "
        f"{tally.cached_tokens:,} of {tally.prompt_tokens:,} prompt tokens cached"
    )
    return Timed(tally.generated_tokens, "tokens", seconds, counts, shares)


def main() -> None:
    args = options(__doc__, replicas=64, batch=32, problems=2000, thinking=200, spread=1.0)
    lengths = {"thinking_tokens": args.thinking, "thinking_spread": args.spread}
    workload = Workload(
        args.problems,
        strategy={"name": "beam", "n": 8, "width": 4},
        generator={
            "engine": "simulated",
            "max_requests": args.batch,
            "simulation": {"token_seconds": TOKEN_SECONDS, **lengths},
        },
        verifier={"engine": "simulated", "simulation": {"token_seconds": TOKEN_SECONDS / 25}},
    )

    def side(replicas: int):
        return contextlib.nullcontext(lambda pair: run_virtually(search(workload, pair, replicas)))

    results = alternate({"fleet": side(args.replicas), "one": side(1)}, args)
    fleet, one = ([turn.output for turn in results.get(name, ())] for name in ("fleet", "one"))
    if fleet:
        report("busy outside ramp-up and tail", (shares.busy for shares in fleet), 0.9)
        report("busy throughout", (shares.busy_throughout for shares in fleet))
    if fleet and one:
        kept = (a.cache_hits / b.cache_hits for a, b in zip(fleet, one, strict=True))
        report("cache hits over one replica's", kept, 0.9)


if __name__ == "__main__":
    main()
