"""About how much memory a task takes. Queues are bounded by this, as one may hold megabytes."""

from rollout.core.node import Node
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
    own = vars(held)
    size = sum(len(value) for value in own.values() if isinstance(value, str | bytes))
    size += sum(map(len, own.get("steps", ())))
    if isinstance(held, Node):  # It holds only what it adds to its parent, as text and as steps.
        size += 2 * len(held.shared_output.added)
    return _OBJECT_BYTES + size
