"""Keeps the maths prompt from an input that has no golds, unless the user asked for it."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

from rollout.base.plugins import is_plugin
from rollout.config.run import RunConfig
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.grading.graders import default_prompt
from rollout.prompts import AS_WRITTEN, MATHS, PromptText

log = logging.getLogger("rollout")

LOOKAHEAD = 2_000
"""How many problems are held in memory, at most, in search of a gold."""


def lacks_golds(problems: Iterator[Problem]) -> tuple[bool, Iterator[Problem]]:
    """Whether the input starts without golds, and all of it. It is read only once."""
    first = []
    for problem in itertools.islice(problems, LOOKAHEAD):
        first.append(problem)
        if problem.gold is not None:
            break
    return bool(first) and first[-1].gold is None, itertools.chain(first, problems)


def without_golds(config: RunConfig) -> RunConfig:
    """A new run's unresolved `config`, as suits an input that has no golds."""
    has_own_prompt = config.prompts.get("solve", AS_WRITTEN) != AS_WRITTEN
    if is_plugin(config.grader.name):
        if has_own_prompt or default_prompt(config.grader) != MATHS:
            return config
        log.warning(
            "the input has no gold answers, so its prompts are sent as written; to ask for an "
            "answer in a box, name a template with prompts.solve"
        )
        return replace(config, prompts={**config.prompts, "solve": PromptText(AS_WRITTEN)})
    select = config.strategy.select
    if "grader.name" in config.chosen or config.needs_gold or (has_own_prompt and select != "best"):
        return config
    if select in ("vote", "weighted"):
        log.warning(
            "the input has no gold answers; for strategy.select=%s it is taken as maths, and the "
            "model is asked for an answer in a box. grader.name=none sends prompts as written",
            select,
        )
        return config
    log.warning(
        "the input has no gold answers, so this run has grader.name=none: no instruction is added "
        "to its prompts, and no answers are found. To vote on maths, set grader.name=math; to "
        "run programs against the rows' tests, set grader.name=code"
    )
    return replace(config, grader=replace(config.grader, name="none"))


def refusing_golds(problems: Iterable[Problem]) -> Iterator[Problem]:
    """For a run that was left ungraded only because it seemed to have no golds."""
    for problem in problems:
        if problem.gold is not None:
            raise UsageError(
                f'problem "{problem.id}" has a gold answer, though the first problems have none; '
                "say which you mean: grader.name=math, or grader.name=none to leave all ungraded"
            )
        yield problem
