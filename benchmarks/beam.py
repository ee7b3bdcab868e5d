"""Beam search, beside its_hub and beside a search that is scheduled as search-and-learn's is.

    python -m benchmarks.beam

Every side has the verifier engine that `auto` picks. The other two get Rollout's own engines, with
the generator's prefix cache on. Their verifier reads the whole prefix at every step, but each
distinct text of a call only once. On every side the last round runs to the end of the solution.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from aiohttp import web

from benchmarks import peers
from benchmarks.harness import WARM_UP, Timed, compare, options
from benchmarks.lockstep import Beam, search_one_at_a_time
from benchmarks.loopback import Background
from benchmarks.runs import LARGER, SMALL, Workload, whole_system
from rollout.core.generation import GenerateRequest, Prefix, Sampling
from rollout.core.messages import Message
from rollout.core.scoring import ScoreRequest
from rollout.engines import build_generator
from rollout.verifiers import build_verifier


def _without_cache(config: Any) -> Any:
    if config.engine == "vllm":
        return build_verifier(replace(config, engine_args={"enable_prefix_caching": False}))
    verifier = build_verifier(config)
    verifier.reader.forward.incremental = False
    return verifier


class WholePrefixes:
    """The two models, as the other sides call them: with a batch of texts."""

    def __init__(self, workload: Workload, stack: contextlib.ExitStack) -> None:
        self._config = config = workload.config
        self.background = stack.enter_context(Background())
        self._generator = build_generator(config.generator)
        stack.callback(lambda: self.background.run(self._generator.close()))
        self._verifier = _without_cache(config.verifier)
        stack.callback(lambda: self.background.run(self._verifier.close()))
        self._seeds = itertools.count()

    def timed(self, search: Callable[[], object]) -> Timed:
        generated, scored = self._generator.generated, self._verifier.progress
        began = time.perf_counter()
        search()
        seconds = time.perf_counter() - began
        counts = f"{self._verifier.progress - scored:,} verifier tokens"
        return Timed(self._generator.generated - generated, "tokens", seconds, counts)

    async def extend(self, prompt: str, texts: list[str]) -> list[tuple[str, bool]]:
        """The next step of each text, and whether it ends the solution."""
        return await asyncio.gather(*(self._step(prompt, text) for text in texts))

    async def score(self, problem: str, texts: list[str]) -> list[float]:
        distinct = list(dict.fromkeys(texts))
        scores = await asyncio.gather(*(self._score(problem, text) for text in distinct))
        return [scores[distinct.index(text)] for text in texts]

    async def _step(self, prompt: str, text: str) -> tuple[str, bool]:
        """As in Rollout, a blank line is no step."""
        rule, generator, step = self._config.steps, self._config.generator, ""
        last = len(rule.split(text)) + 1 >= self._config.strategy.depth
        stop = () if last else (rule.separator,)
        sampling = Sampling(generator.temperature, max_tokens=generator.max_tokens, stop=stop)
        while True:
            messages, prefix = (Message("user", prompt),), Prefix(text + step)
            request = GenerateRequest(messages, sampling, next(self._seeds), prefix)
            completion = await self._generator.run(request)
            step += completion.text
            if step.strip() or completion.finish != "pause":
                return step, completion.finish != "pause"

    async def _score(self, problem: str, text: str) -> float:
        if not (steps := tuple(step.text for step in self._config.steps.split(text))):
            return 0.0
        # Only the last step's score counts, and vLLM would read the text again for each other one.
        request = ScoreRequest(problem, steps, known=(0.0,) * (len(steps) - 1))
        return (await self._verifier.run(request)).score or 0.0


@contextlib.contextmanager
def with_its_hub(workload: Workload, load: Callable[[], WholePrefixes]):
    def turn(pair: int) -> Timed:
        problems = [(each.text, workload.prompt(each)) for each in workload.problems(pair)]
        strategy, separator = workload.config.strategy, workload.config.steps.separator
        sizes = {"n": strategy.n, "width": strategy.width, "depth": strategy.depth}
        return models.timed(lambda: beam(url=url, problems=problems, separator=separator, **sizes))

    async def answer(request: web.Request) -> web.Response:
        call = {"/extend": models.extend, "/score": models.score}[request.path]
        return web.json_response(await call(**await request.json()))

    models = load()
    url = models.background.serve([web.post("/extend", answer), web.post("/score", answer)])
    with peers.started("with_its_hub") as beam:
        beam(url=url, problems=[], n=1, width=1, depth=1, separator="\n")  # Waits for its imports.
        yield turn


@contextlib.contextmanager
def one_at_a_time(workload: Workload, load: Callable[[], WholePrefixes]):
    def extend(parents: list[Beam], last: bool) -> list[tuple[str, bool]]:
        prompt = workload.prompt(parents[0].problem)
        return models.background.run(models.extend(prompt, [each.text for each in parents]))

    def score(beams: list[Beam]) -> list[float]:
        problem = beams[0].problem.text
        return models.background.run(models.score(problem, [each.text for each in beams]))

    def turn(pair: int) -> Timed:
        problems, strategy = workload.problems(pair), workload.config.strategy
        return models.timed(lambda: search_one_at_a_time(problems, strategy, extend, score))

    models = load()
    yield turn


def main() -> None:
    sizes = {"problems": 6, "operations": 5, "depth": 8, "max_tokens": 160}
    args = options(__doc__, engine="vllm", generator=SMALL, verifier=LARGER, **sizes)
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")  # In GiB, for each of four engines.
    workload = Workload(
        args.problems,
        args.operations,
        strategy={"name": "beam", "n": 8, "width": 4, "depth": args.depth},
        generator={"engine": args.engine, "model": args.generator, "max_tokens": args.max_tokens},
        verifier={"model": args.verifier, "format": "rlhflow", "aggregate": "last"},
        steps={"separator": "\n"},
    )

    @functools.cache
    def load() -> WholePrefixes:
        models, [problem] = WholePrefixes(workload, stack), workload.problems(WARM_UP)
        steps = models.background.run(models.extend(workload.prompt(problem), [""] * 8))
        models.background.run(models.score(problem.text, [text for text, _ in steps]))
        return models

    sides = {
        "rollout": whole_system(workload),
        "its-hub": with_its_hub(workload, load),
        "one-at-a-time": one_at_a_time(workload, load),
    }
    with contextlib.ExitStack() as stack:
        compare(sides, args, {"its-hub": 2.5, "one-at-a-time": 4})


if __name__ == "__main__":
    main()
