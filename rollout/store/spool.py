"""The problems that a run still has to do, checked and set aside in a temporary file.

Reading the whole input first means that a bad row is found before a GPU is paid for, and that a
run of days does not depend on the input staying open or unchanged.
"""

import pickle
import weakref
from collections.abc import Iterable, Iterator

from rollout.base.scratch import ScratchFile
from rollout.core.outcome import Task
from rollout.errors import UsageError
from rollout.store.shards import ShardLog
from rollout.store.sizes import task_bytes

_BATCH_BYTES = 64 << 10


class Spool:
    def __init__(self, tasks: Iterable[Task], log: ShardLog) -> None:
        self.total = self.remaining = self.with_gold = self.with_solutions = self.most_solutions = 0
        self.most_steps = 0
        """Of the solutions that come already divided."""
        self.first: Task | None = None
        """Of the input, done or not."""
        self._file = ScratchFile()
        weakref.finalize(self, self._file.close)
        undone = (task for task in tasks if self._is_undone(task, log))
        self._batches = 0
        while batch := _take(undone):
            self.remaining += len(batch)
            self._batches += 1
            pickle.dump(batch, self._file)

    def __iter__(self) -> Iterator[Task]:
        self._file.seek(0)
        for _ in range(self._batches):
            yield from pickle.load(self._file)

    def _is_undone(self, task: Task, log: ShardLog) -> bool:
        problem = task.problem
        self.first = self.first or task
        self.total += 1
        self.with_gold += problem.gold is not None and not task.ungraded
        self.with_solutions += bool(problem.solutions)
        self.most_solutions = max(self.most_solutions, len(problem.solutions))
        for solution in problem.solutions:
            self.most_steps = max(self.most_steps, len(solution.steps or ()))
        committed = log.content_hash(problem.id)
        if committed is not None and committed != problem.content_hash:
            raise UsageError(
                f'problem "{problem.id}" is in the run with another text or gold; restore it, '
                "give it a new id, or name a new output"
            )
        return committed is None


def _take(tasks: Iterator[Task]) -> list[Task]:
    batch, size = [], 0
    while size < _BATCH_BYTES and (task := next(tasks, None)):
        batch.append(task)
        size += task_bytes(task)
    return batch
