"""Which problems a self-training learns from, and which it is measured on. None is both."""

import logging
from collections.abc import Callable, Iterable
from functools import partial

from rollout.config.self_training import SelfTrainConfig
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.exports.overlap import Exclusions, held_out
from rollout.prompts import users_columns
from rollout.store.run_as_input import input_problems


class Holdout:
    def __init__(self, config: SelfTrainConfig) -> None:
        """Reads both inputs, so that a fault in either shows before anything starts."""
        self._config = config
        validation = config.validation or config.problems
        problems = partial(
            input_problems, seed=config.seed, in_prompts=users_columns(config.prompts)
        )
        held = list(filter(self.validates, problems(validation)))
        if not held:
            fix = "raise holdout or problems.limit, or set validation.path"
            cause = "has no gold answers" if config.validation else f"holds none out; {fix}"
            raise UsageError(
                f"there is no problem with a gold to validate on: {validation.path} {cause}"
            )
        self._held = Exclusions((problem.text for problem in held), ngram=0)
        count, content, read = _summed(problems(config.problems), self.trains)
        if not count:
            raise UsageError(
                "every problem with a gold is a validation problem; none is left to train on"
            )
        if config.validation and count < read:
            logging.getLogger("rollout").warning(
                "%d problems are left out: they are validation problems, or have no gold",
                read - count,
            )
        self.fingerprint = {
            "problems": f"{count:,} with the hash {content:x}",
            "validation": f"{len(held):,} with the hash {_summed(held, bool)[1]:x}",
        }

    def validates(self, problem: Problem) -> bool:
        config = self._config
        chosen = config.validation or held_out(problem.text, config.holdout, config.seed)
        return bool(chosen) and self._can_grade(problem)

    def trains(self, problem: Problem) -> bool:
        return self._can_grade(problem) and not self._held.match(problem.text)

    def _can_grade(self, problem: Problem) -> bool:
        return problem.gold is not None or not self._config.grader.needs_gold


def _summed(problems: Iterable[Problem], keep: Callable[[Problem], bool]) -> tuple[int, int, int]:
    """How many are kept, a hash of those in any order, and how many there are."""
    count = content = read = 0
    for problem in problems:
        read += 1
        if keep(problem):
            count, content = count + 1, (content + problem.content_hash) % 2**63
    return count, content, read
