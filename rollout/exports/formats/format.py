"""What an export format is: columns, and a way from one problem's solutions to rows."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from rollout.base.options import flag
from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.exports.choice import Choice, Rank
from rollout.exports.filters import Filters, Ledger
from rollout.exports.layout import Layout, TextLayout, choose_layout
from rollout.exports.options import ExportOptions
from rollout.store.run import Run

Row = dict[str, Any]
SOLUTION_OPTIONS = ("per_problem", "min_tokens", "max_tokens")
CHAT_OPTIONS = (*SOLUTION_OPTIONS, "model", "messages")
SCORE_OPTIONS = ("score", "min_score")


class Pick(NamedTuple):
    """A row that a format offers. It is made only if the cap keeps it."""

    row: Callable[[], Row]
    samples: tuple[Sample, ...]
    """One for each of the format's `sample_prefixes`."""
    rank: Rank = ()
    """A cap keeps the highest. Labelled rows have none, since it would skew their labels."""


class ExportFormat(ABC):
    options: ClassVar[tuple[str, ...]] = CHAT_OPTIONS
    """Which of the options that not every format has it takes."""
    selects: ClassVar[tuple[str, ...]] = ("right",)
    """The ways of choosing its rows."""
    sample_prefixes: ClassVar[tuple[str, ...]] = ("",)
    """For each sample in a row, what starts the names of its kept columns."""
    per_problem: ClassVar[int] = 0
    """The default cap on a problem's rows. 0 is none."""
    mixed_only: ClassVar[bool] = False
    """By default, leave out problems whose solutions are all right or all wrong."""
    trl_configs: ClassVar[tuple[str, ...]] = ()
    """The config classes of TRL's trainers for it."""
    has_steps: ClassVar[bool] = False
    """Whether a verifier can be trained on its rows' steps."""

    def __init__(self, run: Run, options: ExportOptions, ledger: Ledger) -> None:
        """Raises `UsageError` if the run lacks what the format needs."""
        self.run, self.asked = run, options
        self.layout: Layout = (
            choose_layout(run, options) if "model" in self.options else TextLayout()
        )
        self.filters = Filters(options, ledger, self.layout.has_control)
        self.choice = Choice(run, options, self.filters)
        if self.choice.select not in self.selects:
            ways = " or ".join(flag("select", way) for way in self.selects)
            cause = f"the {options.format} format takes only {ways}"
            raise UsageError(
                cause if options.select else f"{run.path} has no verdicts, and {cause}"
            )
        self.cap = 1 if self.choice.select == "best" else self.per_problem
        if self.choice.select == "all":
            self.cap = 0
        if options.per_problem is not None:
            self.cap = options.per_problem
        self._constants = dict(self.layout.constants)
        if self.has_steps and run.config["steps"]["reasoning"] and run.has("reasoning"):
            self._constants["step_rule"] = json.dumps(run.config["steps"])

    @abstractmethod
    def columns(self) -> dict[str, pa.DataType]: ...

    @abstractmethod
    def picks(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Pick]:
        """`solutions` are in order of position, and each has a prompt."""

    def unsuited(self, problem: Problem, solutions: Sequence[Sample]) -> str | None:
        """Why the trainer could not be trusted with this problem."""
        return None

    def chosen_by(self) -> str:
        return self.choice.describe()

    def can_keep(self, column: str) -> bool:
        """Whether this column of a sample is true of the sample's row."""
        return bool(self.sample_prefixes)

    def reading(self) -> object:
        """How a trainer must read the rows. Runs can share an export where it is the same."""
        return self.layout.type, self._constants

    def trainer_settings(self, formats: Sequence[Self]) -> str | None:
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
