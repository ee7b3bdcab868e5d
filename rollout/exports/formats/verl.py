"""Prompts and golds, for reinforcement learning in verl."""

import json
import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from rollout.base.options import flag
from rollout.config.grader import GraderConfig
from rollout.core.boxes import last_box
from rollout.core.pass_rate import pass_rate
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.exports.filters import Ledger
from rollout.exports.formats.format import ExportFormat, Pick, Row
from rollout.exports.layout import MESSAGES, Messages
from rollout.exports.options import ExportOptions
from rollout.exports.verl_matching import plain_gold, spelling
from rollout.store.run import Run

_BOXED = ("HuggingFaceH4/MATH-500", "lighteval/MATH", "DigitalLearningGmbH/MATH-lighteval")
"""verl picks its reward function by the source's name. For these it compares the last box."""
_OURS = "rollout"
"""verl has no reward function for this name, so it stops unless it is given ours."""
_OUR_REWARD = {
    "reward.custom_reward_function.path": "pkg://rollout.exports.verl_reward",
    "reward.custom_reward_function.name": "compute_score",
}
_GRADER_KEYS = ("name", "cpu_seconds", "memory_mb")
_CODE_KEYS = ("program_seconds", "packages")
_VERLS_LENGTH = 512
_TEMPLATE_TOKENS = 128
_MARGIN = 1.25
"""For another model's tokenizer."""


class Verl(ExportFormat):
    options = ("data_source",)
    sample_prefixes = ()
    mixed_only = True  # A group of equal rewards gives no gradient.

    def __init__(self, run: Run, options: ExportOptions, ledger: Ledger) -> None:
        self._source = options.data_source or _BOXED[0]
        self._grader = {key: run.config["grader"][key] for key in _GRADER_KEYS}
        if self._grader["name"] == "code":
            self._grader |= {key: run.config["grader"][key] for key in _CODE_KEYS}
        self._cure = f"{flag('data_source', _OURS)} rewards by the run's own grader"
        self._needs_gold = GraderConfig(**self._grader).needs_gold
        if self._grader["name"] == "none":
            raise UsageError(f"{run.path} has no grader, and so no reward for the verl format")
        if not options.data_source and not self._needs_gold:
            raise UsageError(
                f"{flag('data_source')}: verl's default reward compares strings, and this run's "
                f"grader does not; {self._cure}"
            )
        if self._source == _OURS and self._grader["name"] == "judge":
            raise UsageError(
                f"{flag('data_source')}: Rollout's reward function cannot call this run's judge; "
                "name the source of a reward function of your own"
            )
        if not run.has("gold") and self._source != _OURS:
            raise UsageError(f"{run.path} has no gold answers, which the verl format needs")
        super().__init__(run, options, ledger)
        self.layout = Messages()
        self._longest_prompt = self._longest_response = 0

    def columns(self) -> dict[str, pa.DataType]:
        text = pa.string()
        info = {"split": text, "index": pa.int64(), "problem_id": text, "pass_rate": pa.float64()}
        if self._source == _OURS:
            info |= dict.fromkeys(("problem", "row", "grader"), text)
        return {
            "data_source": text,
            "prompt": MESSAGES,
            "ability": text,
            "reward_model": pa.struct({"style": text, "ground_truth": text}),
            "extra_info": pa.struct(info),
        }

    def schema(self) -> pa.Schema:
        return pa.schema(self.columns())

    def unsuited(self, problem: Problem, solutions: Sequence[Sample]) -> str | None:
        if problem.gold is None:
            return "no gold" if self._needs_gold or self._source != _OURS else None
        needs_judge = any(s.correct and s.judge_prompt_tokens is not None for s in solutions)
        if needs_judge and self._source in (*_BOXED, _OURS):
            return "only the judge found an answer right, and verl's reward cannot call it"
        if self._source not in _BOXED:
            return None
        self._check_asks_for_box(solutions[0])
        truth = spelling(self._truth(problem, solutions))
        if any(spelling(box) != truth for box in _boxes(solutions, "correct")):
            return f"verl's reward would miss a right answer's spelling; {self._cure}"
        if any(spelling(box) == truth for box in _boxes(solutions, "wrong")):
            return f"verl's reward would pay for a wrong answer; {self._cure}"
        return None

    def picks(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Pick]:
        asked = Sample((), prompt=solutions[0].prompt)
        if not self.filters.distinct(self.filters.plain([asked])):
            return
        self._measure(solutions)
        info = {"problem_id": problem.id, "pass_rate": pass_rate(solutions)}
        if self._source == _OURS:
            info |= {"problem": problem.text, "row": problem.row}
            info["grader"] = json.dumps(self._grader)
        row = {
            "data_source": self._source,
            "prompt": self.layout.prompt(asked.prompt or ()),
            "ability": "code" if self._grader["name"] == "code" else "math",
            "reward_model": {"style": "rule", "ground_truth": self._truth(problem, solutions)},
            "extra_info": info,
        }
        yield Pick(lambda: row, ())

    def reading(self) -> object:
        return self.run.config["generator"]["template_options"]

    def placed(self, row: Row, problem: Problem, split: str, index: int) -> Row:
        return row | {"extra_info": {"split": split, "index": index, **row["extra_info"]}}

    def trainer_settings(self, formats: Sequence[Self]) -> str:
        settings: dict[str, object] = {
            "data.max_prompt_length": _room_for(max(f._longest_prompt for f in formats)),
            "data.max_response_length": _room_for(max(f._longest_response for f in formats)),
        }
        options = self.run.config["generator"]["template_options"]
        settings |= dict(_overrides("+data.apply_chat_template_kwargs", options))
        if self._source == _OURS:
            settings |= _OUR_REWARD
        return f"verl: {shlex.join(f'{key}={value}' for key, value in settings.items())}"

    def _truth(self, problem: Problem, solutions: Sequence[Sample]) -> str:
        """For a reward that compares strings, the gold as the right solutions spell it."""
        gold = problem.gold or ""
        if self._source == _OURS:
            return gold
        if self._grader["name"] == "math":
            gold = plain_gold(gold)
        right = _boxes(solutions, "correct") if self._source in _BOXED else []
        return right[0] if right and spelling(right[0]) != spelling(gold) else gold

    def _check_asks_for_box(self, solution: Sample) -> None:
        asks_for_box = any("\\boxed" in content for _, content in solution.prompt or ())
        if not self.asked.data_source and not asks_for_box:
            raise UsageError(
                f"{flag('data_source')}: the prompt asks for no \\boxed{{}} answer, "
                "so verl's reward for the default would always be 0; "
                f"name the source of the reward function that suits it; {self._cure}"
            )

    def _measure(self, solutions: Sequence[Sample]) -> None:
        """Where tokens were not counted, bytes stand in: no text has more tokens than bytes."""
        first = solutions[0]
        prompt = _TEMPLATE_TOKENS + sum(len(text.encode()) for _, text in first.prompt or ())
        self._longest_prompt = max(self._longest_prompt, min(prompt, first.prompt_tokens or prompt))
        for solution in solutions:
            if not solution.cut_off:
                length = solution.length_tokens or len(solution.output.encode())
                self._longest_response = max(self._longest_response, length)


def _boxes(solutions: Sequence[Sample], verdict: str) -> list[str]:
    found = (last_box(s.text) for s in solutions if s.verdict == verdict and s.answer_rule == "box")
    return [box for box in found if box]


def _room_for(tokens: int) -> int:
    return _VERLS_LENGTH * max(1, math.ceil(tokens * _MARGIN / _VERLS_LENGTH))


def _overrides(prefix: str, options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """As Hydra reads them from a command line."""
    for key, value in options.items():
        if isinstance(value, dict):
            yield from _overrides(f"{prefix}.{key}", value)
        else:
            yield f"{prefix}.{key}", json.dumps(value, ensure_ascii=False)
