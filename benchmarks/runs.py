"""Rollout's side of a benchmark: whole runs through Ray, the grader and Parquet."""

import contextlib
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from benchmarks.harness import WARM_UP, Timed
from rollout.base.hashing import hash63
from rollout.config.run import RunConfig
from rollout.config.settings import merge
from rollout.core.generation import GenerateRequest, Prefix, Sampling
from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.loading.load import load
from rollout.prompts import fill
from rollout.runs.prepare import prepare
from rollout.runs.resolve import resolve
from rollout.store.run import Run
from rollout.store.run_as_input import input_problems
from rollout_jobs.terminal import TerminalRuntime

SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"


class Workload:
    """A run's settings. Each pair has its own seed, and so its own built-in problems."""

    def __init__(self, problems: int, operations: int | None = None, **settings: Any) -> None:
        source = {"path": "builtin:arithmetic", "limit": problems}
        if operations:
            source |= {"min_operations": operations, "max_operations": operations}
        self._settings = {"problems": source, **settings}
        self.config = resolve(self.of(0), {})

    def of(self, pair: int, *changes: Mapping[str, Any]) -> RunConfig:
        settings = merge(self._settings, {"seed": pair - WARM_UP})
        if pair == WARM_UP:
            settings = merge(settings, {"problems": {"limit": 1}})
        for change in changes:
            settings = merge(settings, change)
        return load(settings)

    def problems(self, pair: int) -> list[Problem]:
        """The built-in ones, whatever a subclass makes of them."""
        config = Workload.of(self, pair)
        return list(input_problems(config.problems, config.seed))

    def prompt(self, problem: Problem) -> str:
        return fill(self.config.prompts["solve"], problem=problem.text)

    def requests(self, pair: int) -> list[GenerateRequest]:
        """Those that best-of-N makes, with the same seeds."""
        config = self.of(pair)
        return [
            self.request(config, problem, str(index))
            for problem in self.problems(pair)
            for index in range(config.strategy.n)
        ]

    def request(
        self, config: RunConfig, problem: Problem, sample_id: str, prefix: str = ""
    ) -> GenerateRequest:
        """The one that a run of `config` makes for a sample."""
        sampling = Sampling(config.generator.temperature, max_tokens=config.generator.max_tokens)
        seed = hash63(f"{sample_id} {config.seed} {problem.id}")
        messages = (Message("user", self.prompt(problem)),)
        return GenerateRequest(messages, sampling, seed, Prefix(prefix))


class Finished(NamedTuple):
    run: Run
    seconds: float


class Runs(contextlib.ExitStack):
    """Its runs share their replicas, so only the first one waits for them to start."""

    def __enter__(self) -> "Runs":
        self.folder = self.enter_context(tempfile.TemporaryDirectory())
        self._session = self.enter_context(TerminalRuntime())
        return self

    def execute(self, config: RunConfig) -> Finished:
        """Timed from when the input is checked until the last shard is on disk."""
        output = tempfile.mkdtemp(dir=self.folder)
        prepared = prepare(replace(config, output=output))
        began = time.perf_counter()
        stopped = self._session.execute(prepared)
        seconds = time.perf_counter() - began
        if cause := stopped or Run(output).failures():
            raise SystemExit(f"the run did not finish: {cause}")
        return Finished(Run(output), seconds)


@contextlib.contextmanager
def whole_system(workload: Workload, by_requests: bool = False) -> Iterator[Any]:
    """A side whose work is generated tokens, or else best-of-N's requests."""

    def turn(pair: int) -> Timed:
        run, seconds = runs.execute(workload.of(pair))
        status = run.status()
        tokens = status.generated_tokens or 0
        if by_requests:
            return Timed(status.solutions, "requests", seconds, f"{tokens:,} tokens")
        scored = f"{status.verifier_tokens:,} verifier tokens" if status.verifier_tokens else ""
        return Timed(tokens, "tokens", seconds, scored)

    with Runs() as runs:
        turn(WARM_UP)
        yield turn
