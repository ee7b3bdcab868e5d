"""The parts whose requests are all known beforehand, so that bare vLLM gets them in one call."""

from collections.abc import Callable, Mapping
from typing import Any

from benchmarks.bare import bare_vllm
from benchmarks.gpu.steps import with_steps
from benchmarks.gpu.trial import Trial, Turns
from benchmarks.gpu.vocabulary import SEPARATOR, STEP_TOKENS, random_steps
from benchmarks.harness import WARM_UP
from benchmarks.runs import Workload, whole_system
from benchmarks.shepherd import write_solutions
from rollout.config.run import RunConfig
from rollout.core.generation import GenerateRequest
from rollout.core.problem import Problem

ROLLOUT, BARE = "Rollout", "bare vLLM"
_SMALL_PROBLEMS, _SMALL_TOKENS = 2, 400


class StandIn(Workload):
    """On the trial's generator, whose temperature sets the length of its solutions."""

    def __init__(
        self, trial: Trial, problems: int, max_tokens: int, temperature: float = 1.0, **more: Any
    ) -> None:
        if trial.small:
            problems, max_tokens = _SMALL_PROBLEMS, _SMALL_TOKENS
        sampling = {"max_tokens": max_tokens, "temperature": temperature}
        generator = {"model": trial.model("generator"), **sampling, **more.pop("generator", {})}
        super().__init__(problems, generator=generator, **more)

    def of(self, pair: int, *changes: Mapping[str, Any]) -> RunConfig:
        short = {"generator": {"temperature": 0.7}} if pair == WARM_UP else {}
        return super().of(pair, short, *changes)


Maker = Callable[[Trial], Workload]


def best_of_16(trial: Trial) -> Workload:
    return StandIn(trial, problems=96, max_tokens=1024, strategy={"n": 16})


def long_reasoning(trial: Trial) -> Workload:
    return StandIn(trial, problems=16, max_tokens=6144, temperature=2.0, strategy={"n": 16})


class Shepherd(StandIn):
    """Each problem comes with a solution, and every step but its last gets eight rollouts.

    The solution begins with `thinking_steps` of reasoning, which every rollout shares. Only the
    steps after it are labelled.
    """

    def __init__(self, trial: Trial, problems: int = 28, thinking_steps: int = 0) -> None:
        self._thinking_steps = min(thinking_steps, 2) if trial.small else thinking_steps
        self._scratch, self._count = trial.scratch, 3 if trial.small else 8
        strategy = {"name": "shepherd", "rollouts": 8}
        max_tokens = 1024 + thinking_steps * STEP_TOKENS
        steps = {"reasoning": False, "join_answer": False}
        super().__init__(trial, problems, max_tokens, strategy=strategy, steps=steps)

    def of(self, pair: int, *changes: Mapping[str, Any]) -> RunConfig:
        rows = [
            {"problem_id": each.id, "problem": each.text, "gold": each.gold, "text": text}
            for each in self.problems(pair)
            for text in [self._thinking(each) + SEPARATOR.join(self._steps(each))]
        ]
        source = write_solutions(self._scratch / f"solutions{pair}.jsonl", rows)
        return super().of(pair, {"problems": source}, *changes)

    def requests(self, pair: int) -> list[GenerateRequest]:
        config, requests = self.of(pair), []
        for problem in self.problems(pair):
            prefix = self._thinking(problem)
            for count, step in enumerate(self._steps(problem)[:-1], 1):
                prefix += step + SEPARATOR
                for index in range(config.strategy.rollouts):
                    requests.append(self.request(config, problem, f"0.{count}.{index}", prefix))
        return requests

    def _thinking(self, problem: Problem) -> str:
        text = SEPARATOR.join(random_steps(self._thinking_steps, f"thinking {problem.id}"))
        return text and f"<think>\n{text}\n</think>{SEPARATOR}"

    def _steps(self, problem: Problem) -> list[str]:
        return [*random_steps(self._count - 1, problem.id), rf"So it is \boxed{{{problem.gold}}}."]


def long_shepherd(trial: Trial) -> Workload:
    return Shepherd(trial, problems=4, thinking_steps=150)


def on_rollout(make: Maker, trial: Trial, side: str = ROLLOUT) -> Turns:
    with whole_system(make(trial)) as turn:
        for pair in trial.pairs():
            yield side, with_steps(trial.steps, turn, pair)


def on_bare_vllm(make: Maker, trial: Trial) -> Turns:
    with bare_vllm(make(trial), model=trial.model("generator")) as turn:
        for pair in trial.pairs():
            yield BARE, with_steps(trial.steps, turn, pair)
