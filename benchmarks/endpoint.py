"""Best-of-N against a mock endpoint of fixed latency, beside Ray Data and datatrove.

    python -m benchmarks.endpoint

Each side is timed from its first request's arrival until its output is written, so no start-up
counts. The server, a process of its own, counts the requests in flight. Only Rollout grades.
"""

import asyncio
import contextlib
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import requests
from aiohttp import web

from benchmarks import peers
from benchmarks.harness import WARM_UP, Timed, compare, options
from benchmarks.loopback import Background
from benchmarks.runs import Runs, Workload

TEXT = "Add what it buys, and take away what it sells.\n\n" * 16 + "The answer is \\boxed{12}."
TOKENS = len(TEXT.split())
REPLY = {
    "choices": [{"message": {"role": "assistant", "content": TEXT}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 64, "completion_tokens": TOKENS, "total_tokens": 64 + TOKENS},
}


class Mock:
    def __init__(self, latency: float) -> None:
        self._latency, self._running = latency, 0
        self._arrivals: list[tuple[float, int]] = []

    async def complete(self, request: web.Request) -> web.Response:
        await request.read()
        self._running += 1
        self._arrivals.append((time.time(), self._running))
        await asyncio.sleep(self._latency)
        self._running -= 1
        return web.json_response(REPLY)

    async def models(self, request: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": "mock"}]})

    async def arrivals(self, request: web.Request) -> web.Response:
        """When each request since the last call came, and how many were then in flight."""
        arrivals, self._arrivals = self._arrivals, []
        return web.json_response(arrivals)


def serve_mock(latency: float) -> str:
    """It serves until its process ends."""
    mock = Mock(latency)
    routes = [
        web.post("/v1/chat/completions", mock.complete),
        web.get("/v1/models", mock.models),
        web.get("/arrivals", mock.arrivals),
    ]
    return Background().__enter__().serve(routes)


def seen_by_server(url: str, ended: float) -> Timed:
    times, running = zip(*requests.get(f"{url}/arrivals").json(), strict=True)
    flight = f"{sum(running) / len(running):.1f} in flight on average and {max(running)} at most"
    counts = f"{len(times) * TOKENS:,} tokens; {flight}"
    return Timed(len(times), "requests", ended - times[0], counts)


@contextlib.contextmanager
def with_rollout(workload: Workload, url: str):
    def turn(pair: int) -> Timed:
        runs.execute(workload.of(pair))
        return seen_by_server(url, time.time())

    with Runs() as runs:
        turn(WARM_UP)
        yield turn


@contextlib.contextmanager
def with_peer(module: str, workload: Workload, url: str):
    def turn(pair: int) -> Timed:
        prompts = list(map(workload.prompt, workload.problems(pair)))
        n, in_flight = workload.config.strategy.n, workload.config.generator.max_requests
        return seen_by_server(url, best_of_n(url=url, prompts=prompts, n=n, in_flight=in_flight))

    with peers.started(module) as best_of_n:
        turn(WARM_UP)
        yield turn


def main() -> None:
    args = options(__doc__, problems=512, n=8, in_flight=64, latency=0.1)
    with ProcessPoolExecutor(1, get_context("spawn")) as server:
        url = server.submit(serve_mock, args.latency).result()
        generator = {"engine": "openai", "model": "mock", "base_url": f"{url}/v1"}
        generator["max_requests"] = args.in_flight
        workload = Workload(args.problems, strategy={"n": args.n}, generator=generator)
        sides = {
            "rollout": with_rollout(workload, url),
            "ray-data": with_peer("with_ray_data", workload, url),
            "datatrove": with_peer("with_datatrove", workload, url),
        }
        compare(sides, args, {"ray-data": 1, "datatrove": 1})


if __name__ == "__main__":
    main()
