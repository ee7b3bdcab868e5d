"""Files in, problems out."""

from collections.abc import Collection, Iterator
from itertools import islice

from rollout.base.hashing import hash63
from rollout.config.problems import ProblemsConfig
from rollout.core.problem import Problem
from rollout.errors import UsageError, suggest

ARITHMETIC = "builtin:arithmetic"
BUILTIN_LIMIT = 100


def read_problems(
    config: ProblemsConfig, seed: int | None, in_prompts: Collection[str] = ()
) -> Iterator[Problem]:
    """The first `limit` problems of the input, and of those the ones in `partition`.

    Ids are unique. Any fault of the input, and an input with no problems, raises `UsageError`
    while iterating. A partition may be empty. `in_prompts` are the columns that prompts show.
    `seed` is None where no model will be asked; see `RowParser`.
    """
    for problem in _first_problems(config, seed, in_prompts):
        if in_partition(problem, config):
            yield problem


def in_partition(problem: Problem, config: ProblemsConfig) -> bool:
    index, count = config.share()
    return hash63(problem.id) % count == index


def _first_problems(
    config: ProblemsConfig, seed: int | None, in_prompts: Collection[str]
) -> Iterator[Problem]:
    # The readers load late, since every user of `Problem` imports this package.
    if not config.path:
        raise UsageError(f"problems.path: not set; name a file, a folder, a glob or {ARITHMETIC}")
    if config.path == ARITHMETIC:
        from rollout.problems.arithmetic import generate

        problems = generate(seed or 0, config.min_operations, config.max_operations)
        return islice(problems, config.limit or BUILTIN_LIMIT)
    if config.path.startswith("builtin:"):
        raise UsageError(
            f'problems.path: unknown name "{config.path}"; {suggest(config.path, [ARITHMETIC])}'
        )
    from rollout.problems.reader import file_problems

    return file_problems(config.path, config, seed, in_prompts)
