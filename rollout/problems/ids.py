"""Ids that do not depend on the order of the rows."""

from bisect import bisect_left

from rollout.base.hashing import HashIndex, hash63
from rollout.core.problem import Problem
from rollout.problems.row import Row


def content_id(problem: Problem) -> str:
    return f"{problem.content_hash:016x}"


class IdRegister:
    """The ids given out so far, at 16 bytes each."""

    def __init__(self) -> None:
        self._contents = HashIndex()

    def __len__(self) -> int:
        return len(self._contents)

    def claim(self, problem: Problem, row: Row) -> str:
        """The problem's own id, or `ID#n` for its nth copy.

        Copies are equal in content, so it does not matter which of them comes first.
        """
        name, content = problem.id, problem.content_hash
        if (known := self._contents.get(hash63(name))) is not None:
            if known != content:
                raise row.error(
                    f'the id "{name}" also belongs to an earlier row with another problem, gold or '
                    "solution; make the ids unique, or set problems.id_column=none"
                )
            name = f"{name}#{self._next_copy(name)}"
        self._contents.add(hash63(name), content)
        return name

    def _next_copy(self, name: str) -> int:
        def is_free(copy: int) -> bool:
            return hash63(f"{name}#{copy}") not in self._contents

        high = 2
        while not is_free(high):
            high *= 2
        return bisect_left(range(high), True, lo=high // 2 + 1, key=is_free)
