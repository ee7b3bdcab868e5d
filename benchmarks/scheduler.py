"""The scheduler's ceiling, beside a bare Ray loop of one actor call for each request (simulated).

    python -m benchmarks.scheduler

Rollout runs best-of-N on one zero-latency replica, with its grader, journal and Parquet. The loop
sends the same requests to the same simulated generator, and drops the results.
"""

import contextlib
import itertools
import time

from benchmarks.harness import WARM_UP, Timed, compare, options
from benchmarks.runs import Workload, whole_system
from rollout.engines.simulated import SimulatedGenerator
from rollout_actors.cluster.connection import connect


class Bare:
    """A plain actor, as Ray's async ones take longer over each call."""

    def __init__(self, config):
        self._generator = SimulatedGenerator(config)

    def run(self, request):
        try:
            self._generator.run(request).send(None)  # With no latency it never waits.
        except StopIteration as finished:
            return finished.value


@contextlib.contextmanager
def bare_loop(workload: Workload, actors: int, window: int):
    import ray

    def turn(pair: int) -> Timed:
        requests, tokens, sent = workload.requests(pair), 0, []
        calls = itertools.cycle([actor.run.remote for actor in pool])
        began = time.perf_counter()
        # One window runs while the last is fetched, which is far cheaper than `ray.wait`.
        for start in range(0, len(requests) + window, window):
            earlier, sent = sent, [next(calls)(each) for each in requests[start : start + window]]
            tokens += sum(completion.generated_tokens for completion in ray.get(earlier))
        return Timed(len(requests), "requests", time.perf_counter() - began, f"{tokens:,} tokens")

    with connect():
        actor = ray.remote(num_cpus=0, enable_task_events=False)(Bare)
        pool = [actor.remote(workload.config.generator) for _ in range(actors)]
        turn(WARM_UP)
        yield turn


def main() -> None:
    args = options(__doc__, problems=4000, n=8, actors=1, window=256)
    workload = Workload(args.problems, strategy={"n": args.n}, generator={"engine": "simulated"})
    sides = {
        "rollout": whole_system(workload, by_requests=True),
        "ray-loop": bare_loop(workload, args.actors, args.window),
    }
    compare(sides, args, {"ray-loop": 3})


if __name__ == "__main__":
    main()
