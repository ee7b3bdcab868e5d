"""About how much memory a task takes. Queues are bounded by this, as one may hold megabytes."""

from rollout.core.node import own_characters, token_bytes
from rollout.core.outcome import Result, Task
from rollout.core.sample import Sample

_OBJECT_BYTES = 1000


def task_bytes(task: Task) -> int:
    problem = task.problem
    size = len(problem.text) + len(problem.row)
    for solution in problem.solutions:
        size += len(solution.text) + sum(map(len, solution.steps or ()))
    return size + sum(map(_held_bytes, (*(task.stored or ()), *task.replay.values())))


def _held_bytes(held: Sample | Result) -> int:
    if isinstance(held, Sample):
        return _OBJECT_BYTES + own_characters(held) + token_bytes(held)
    values = held if isinstance(held, tuple) else vars(held).values()
    return _OBJECT_BYTES + sum(len(value) for value in values if isinstance(value, str | bytes))
