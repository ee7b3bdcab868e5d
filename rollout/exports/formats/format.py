"""What an export format is: columns, and a way from one problem's solutions to rows."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa

from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.filters import Filters
from rollout.exports.layout import Layout, TextLayout, choose_layout
from rollout.exports.options import ExportOptions
from rollout.store.run import Run

Row = dict[str, Any]
SOLUTION_OPTIONS = ("per_problem", "min_tokens", "max_tokens")
CHAT_OPTIONS = (*SOLUTION_OPTIONS, "model", "messages")


class ExportFormat(ABC):
    options: ClassVar[tuple[str, ...]] = CHAT_OPTIONS
    """Which of the options that not every format has it takes."""
    per_problem: ClassVar[int] = 0
    """The default cap on a problem's rows. 0 is none."""
    mixed_only: ClassVar[bool] = False
    """By default, leave out problems whose solutions are all right or all wrong."""
    trl_configs: ClassVar[tuple[str, ...]] = ()
    """The config classes of TRL's trainers for it."""
    has_steps: ClassVar[bool] = False
    """Whether a verifier can be trained on its rows' steps."""

    def __init__(self, run: Run, options: ExportOptions) -> None:
        """Raises `UsageError` if the run lacks what the format needs."""
        self.run, self.asked = run, options
        self.layout: Layout = (
            choose_layout(run, options) if "model" in self.options else TextLayout()
        )
        cap = self.per_problem if options.per_problem is None else options.per_problem
        self.filters = Filters(options, cap, self.layout.has_control)
        self._constants = dict(self.layout.constants)
        if self.has_steps and run.config["steps"]["reasoning"] and run.has("reasoning"):
            self._constants["step_rule"] = json.dumps(run.config["steps"])

    @abstractmethod
    def columns(self) -> dict[str, pa.DataType]: ...

    @abstractmethod
    def rows(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Row]:
        """`solutions` are in order of position, and each has a prompt."""

    def unsuited(self, problem: Problem, solutions: Sequence[Sample]) -> str | None:
        """Why the trainer could not be trusted with this problem."""
        return None

    def trainer_settings(self) -> str | None:
        """What the trainer must be told in order to read whole rows, once all are written."""
        if not self.trl_configs:
            return None
        configs = " or ".join(f"{name}(max_length=None)" for name in self.trl_configs)
        return f"TRL: {configs}; its default cuts or drops rows over 1,024 tokens"

    def placed(self, row: Row, problem: Problem, split: str, index: int) -> Row:
        """A row as it is written, once its place in the export is known."""
        return {**row, "problem_id": problem.id, **self._constants}

    def schema(self) -> pa.Schema:
        constants = {name: pa.scalar(value).type for name, value in self._constants.items()}
        return pa.schema(self.columns() | {"problem_id": pa.string()} | constants)

    def turn(self, sample: Sample, messages: Sequence[Message] | None = None) -> Row:
        prompt = self.layout.prompt(messages or sample.prompt or ())
        return {"prompt": prompt, "completion": self.layout.completion(prompt, sample)}

    def turn_columns(self) -> dict[str, pa.DataType]:
        return {"prompt": self.layout.type, "completion": self.layout.type}


def sides(samples: Iterable[Sample]) -> Iterator[tuple[list[Sample], list[Sample]]]:
    """The right and the wrong replies to each prompt."""
    groups: dict[object, tuple[list[Sample], list[Sample]]] = {}
    for sample in samples:
        right, wrong = groups.setdefault(sample.prompt, ([], []))
        if sample.correct:
            right.append(sample)
        else:
            wrong.append(sample)
    return iter(groups.values())


def pass_rate(solutions: Iterable[Sample]) -> float | None:
    """Of the candidates with a verdict. One that was cut off has failed."""
    judged = (s for s in solutions if s.correct is not None or s.verdict == "unanswered")
    verdicts = [bool(s.correct) for s in judged if s.candidate]
    return sum(verdicts) / len(verdicts) if verdicts else None
