"""Wrong attempts and then a right one, put together from independent samples (Snell et al., 2024).

The attempts are in the prompt, so only the right solution is trained on.
"""

import random
from collections.abc import Iterable, Sequence
from functools import partial

import pyarrow as pa
from rapidfuzz.distance import Levenshtein

from rollout.base.options import flag
from rollout.config.problems import ProblemsConfig
from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.exports.filters import Ledger
from rollout.exports.formats.format import CHAT_OPTIONS, SCORE_OPTIONS, ExportFormat, Pick, Row
from rollout.exports.options import ExportOptions
from rollout.problems.fields import PromptColumns
from rollout.prompts import (
    AS_WRITTEN,
    MATHS,
    prompt_columns,
    prompt_for,
    read_template,
    read_templates,
)
from rollout.store.run import Run
from rollout.store.stored_records import from_stored

_MOST_ATTEMPTS = 4
_REVISED = ("revision", "teacher")


class Revision(ExportFormat):
    options = (*CHAT_OPTIONS, *SCORE_OPTIONS, "revise_prompt")
    per_problem = 10
    trl_configs = ("SFTConfig",)

    def __init__(self, run: Run, options: ExportOptions, ledger: Ledger) -> None:
        super().__init__(run, options, ledger)
        if options.revise_prompt:
            self._revise = read_template("revise", options.revise_prompt, flag("revise_prompt"))
        else:
            self._revise = run.config["prompts"].get("revise") or _usual_revise(run)
        read_by = from_stored(ProblemsConfig, run.config["problems"])
        self._columns = PromptColumns(prompt_columns({"revise": self._revise}), read_by)

    def columns(self) -> dict[str, pa.DataType]:
        return self.turn_columns() | {"attempts": pa.int64()}

    def can_keep(self, column: str) -> bool:
        """The solution was sampled without the attempts that its row puts before it."""
        return "logprobs" not in column and not column.startswith(("prompt", "top_"))

    def picks(self, problem: Problem, solutions: Sequence[Sample]) -> Iterable[Pick]:
        draw = random.Random(f"{self.asked.seed} {problem.id}")
        first = self.filters.drop(solutions, "is itself a revision", lambda s: s.origin in _REVISED)
        again = Message("user", prompt_for(self._columns.added_to(problem), self._revise))

        def row(target: Sample, wrong: Sequence[Sample]) -> Row:
            attempts = _attempts(target, wrong, draw)
            turns = [turn for a in attempts for turn in (Message("assistant", a.text), again)]
            return self.turn(target, [*(target.prompt or ()), *turns]) | {"attempts": len(attempts)}

        for right, wrong in self.choice.sides(first):
            for target in self.choice.high_enough(right):
                yield Pick(partial(row, target, wrong), (target,), self.choice.rank(target))


def _usual_revise(run: Run) -> str:
    """It asks for a box only where the solutions were meant to have one."""
    solve = run.config["prompts"].get("solve", AS_WRITTEN)
    is_maths = run.config["grader"]["name"] == "math" or "\\boxed" in solve
    return read_templates(["revise"], {}, MATHS if is_maths else AS_WRITTEN)["revise"]


def _attempts(target: Sample, wrong: Sequence[Sample], draw: random.Random) -> list[Sample]:
    """None at all is as likely as any other number: that teaches the first attempt."""
    count = draw.randint(0, min(_MOST_ATTEMPTS, len(wrong)))
    if not count:
        return []
    nearest = min(wrong, key=lambda sample: Levenshtein.distance(sample.text, target.text))
    return [*draw.sample([sample for sample in wrong if sample is not nearest], count - 1), nearest]
