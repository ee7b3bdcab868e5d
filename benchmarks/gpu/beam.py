"""Beam search, and three scripts on bare vLLM that it is measured beside.

N is 16, and each survivor has 4 children. Steps have 40 tokens and solutions 400 on average, as
on MATH. The first round of the 64 problems fills vLLM's batch of 1,024.

Two scripts take all the problems at once. One has the verifier's prefix cache on. The other's
verifier reads the whole prefix at every step, as it must to give every step's score in one call.
The third takes one problem at a time, with both caches on.
"""

import contextlib
import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.bare import BareVllm, generated_tokens
from benchmarks.gpu.sampling import BARE, StandIn
from benchmarks.gpu.trial import Trial, Turns
from benchmarks.harness import WARM_UP, Timed
from benchmarks.lockstep import Beam, search_one_at_a_time, search_together
from benchmarks.runs import Workload
from rollout.core.generation import GenerateRequest, Prefix, Sampling
from rollout.core.messages import Message

ONE_AT_A_TIME = "search-and-learn's scheduling"
WHOLE_PREFIXES = "all at once, whole prefixes"
_ONE_AT_A_TIME_PROBLEMS = 4
"""Its rate does not depend on their number."""
_MEMORY_SHARES = {"generator": 0.4, "verifier": 0.55}
"""By default the first engine would take the whole card. These leave two caches of like size."""


def workload_of(trial: Trial) -> Workload:
    return StandIn(
        trial,
        problems=64,
        max_tokens=1024,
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


def on_bare_vllm(trial: Trial) -> Turns:
    workload = workload_of(trial)
    with contextlib.ExitStack() as stack:
        engines = {}
        for role, share in _MEMORY_SHARES.items():
            engines[role] = BareVllm(model=trial.model(role), gpu_memory_utilization=share)
            stack.callback(engines[role].close)
        models = BareModels(workload, **engines)
        models.timed(search_together, workload.problems(WARM_UP))
        for pair in trial.pairs():
            problems = workload.problems(pair)
            yield BARE, models.timed(search_together, problems)
            few = problems[:_ONE_AT_A_TIME_PROBLEMS]
            yield ONE_AT_A_TIME, models.timed(search_one_at_a_time, few)
            yield WHOLE_PREFIXES, models.timed(search_together, problems, whole=True)
