"""Beam search, and four scripts on bare vLLM that it is measured beside.

N is 16, and each survivor has 4 children. Steps have 40 tokens and solutions 400 on average, as
on MATH. The first round of 64 problems fills vLLM's batch of 1,024, but each round waits for its
longest step, so it takes several times as many to keep the batch full.

Two scripts take all the problems at once, and two take one at a time. Of each two, one has the
verifier's prefix cache on. The other's verifier reads the whole prefix at every step, as those of
its_hub and search-and-learn do.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from benchmarks.bare import BareVllm, generated_tokens
from benchmarks.gpu.sampling import BARE, StandIn
from benchmarks.gpu.steps import with_steps
from benchmarks.gpu.trial import Trial, Turns
from benchmarks.harness import WARM_UP, Timed
from benchmarks.lockstep import Beam, search_one_at_a_time, search_together
from benchmarks.runs import Workload
from rollout.core.generation import GenerateRequest, Prefix, Sampling
from rollout.core.messages import Message

ONE_AT_A_TIME = "search-and-learn's scheduling"
ONE_CACHED = "the same, with the verifier's cache on"
WHOLE_PREFIXES = "all at once, whole prefixes"
SMALL_BLOCKS = {"engine_args": {"block_size": 16}}
"""For the generator, whose every step of a search computes its parent's last block again."""
_MEMORY_SHARES = {"generator": 0.4, "verifier": 0.55}
"""By default the first engine would take the whole card. These leave two caches of like size."""


class _Script(NamedTuple):
    search: Callable[..., None]
    whole: bool
    problems: int | None = None
    """A few will do where the rate does not depend on their number."""


_SCRIPTS = {
    BARE: _Script(search_together, whole=False),
    WHOLE_PREFIXES: _Script(search_together, whole=True),
    ONE_AT_A_TIME: _Script(search_one_at_a_time, whole=True, problems=16),
    ONE_CACHED: _Script(search_one_at_a_time, whole=False, problems=4),
}


def workload_of(trial: Trial, problems: int = 64, **generator: Any) -> Workload:
    return StandIn(
        trial,
        problems=problems,
        max_tokens=1024,
        generator=generator,
        strategy={"name": "beam", "n": 16, "width": 4, "depth": 3 if trial.small else 20},
        verifier={"model": trial.model("verifier"), "format": "rlhflow", "aggregate": "last"},
    )


class BareModels:
    """A text's score is one request for one token."""

    def __init__(self, workload: Workload, generator: BareVllm, verifier: BareVllm) -> None:
        self._workload, self._config = workload, workload.config
        self._generator, self._verifier = generator, verifier
        self._labels = [token for [token] in verifier.encode(["+", "-"])]
        self._seeds = itertools.count()
        self._generated = self._read = 0

    def timed(self, search: Callable[..., None], problems: list[Any], whole: bool = False) -> Timed:
        self._generated = self._read = 0
        began = time.perf_counter()
        search(problems, self._config.strategy, self._extend, partial(self._score, whole))
        seconds = time.perf_counter() - began
        return Timed(self._generated, "tokens", seconds, f"{self._read:,} verifier tokens")

    def _extend(self, parents: list[Beam], last: bool) -> list[tuple[str, bool]]:
        generator, separator = self._config.generator, self._config.steps.separator
        stop = () if last else (separator,)
        sampling = Sampling(generator.temperature, max_tokens=generator.max_tokens, stop=stop)
        requests = [
            GenerateRequest(messages, sampling, next(self._seeds), Prefix(parent.text))
            for parent in parents
            for messages in [(Message("user", self._workload.prompt(parent.problem)),)]
        ]
        outputs = self._generator.generate(self._generator.batch(requests))
        self._generated += generated_tokens(outputs)
        steps = [output.outputs[0] for output in outputs]
        return [(step.text, step.stop_reason != separator) for step in steps]

    def _score(self, whole: bool, beams: list[Beam]) -> list[float]:
        """The log-odds of each beam's last step."""
        from vllm import SamplingParams

        read_out = SamplingParams(
            max_tokens=1,
            temperature=0.0,
            detokenize=False,
            logprob_token_ids=self._labels,
            skip_reading_prefix_cache=whole,
        )
        prompts = self._verifier.render([self._conversation(beam) for beam in beams])
        outputs = self._verifier.generate([(ids, read_out) for ids in prompts])
        self._read += sum(map(len, prompts)) - sum(each.num_cached_tokens or 0 for each in outputs)
        good, bad = self._labels
        found = [output.outputs[0].logprobs[0] for output in outputs]
        return [each[good].logprob - each[bad].logprob for each in found]

    def _conversation(self, beam: Beam) -> list[Message]:
        """RLHFlow's format."""
        first, *later = [step.text for step in self._config.steps.split(beam.text)] or [""]
        turns = [Message("user", f"{beam.problem.text} {first}")]
        for step in later:
            turns += [Message("assistant", "+"), Message("user", step)]
        return turns


def on_bare_vllm(trial: Trial, sides: Iterable[str] = _SCRIPTS) -> Turns:
    workload = workload_of(trial)
    with contextlib.ExitStack() as stack:
        engines = {}
        for role, share in _MEMORY_SHARES.items():
            engines[role] = BareVllm(model=trial.model(role), gpu_memory_utilization=share)
            stack.callback(engines[role].close)
        models = BareModels(workload, **engines)
        models.timed(search_together, workload.problems(WARM_UP))

        def turn(script: _Script, pair: int) -> Timed:
            problems = workload.problems(pair)[: script.problems]
            return models.timed(script.search, problems, script.whole)

        for pair in trial.pairs():
            for side in sides:
                yield side, with_steps(trial.steps, partial(turn, _SCRIPTS[side]), pair)
