"""Several runs read as one: a problem that more than one has comes once, with the part of each."""

import pickle
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rollout.base.hashing import HashIndex, hash63
from rollout.base.scratch import ScratchFile
from rollout.store.run import Run
from rollout.store.schema import Record


class Part(NamedTuple):
    run: int
    """Its run's place in the list."""
    record: Record


def merged(runs: Sequence[Run], columns: Sequence[str]) -> Iterator[list[Part]]:
    """Problems are the same if their content is, whatever their ids.

    The later parts of a shared problem wait on disk, so memory holds one problem's at a time.
    """
    if len(runs) == 1:
        yield from ([Part(0, record)] for record in runs[0].records(columns))
        return
    repeats = _Repeats(runs)
    with ScratchFile() as file:
        waiting: dict[int | None, list[tuple[int, int]]] = {}
        for number in repeats.runs:
            for record in runs[number].records(columns):
                if repeats.is_later(number, record):
                    place = file.tell(), file.write(pickle.dumps(Part(number, record)))
                    waiting.setdefault(repeats.content(number, record), []).append(place)

        def read(start: int, size: int) -> Part:
            file.seek(start)
            part: Part = pickle.loads(file.read(size))
            return part

        for number, run in enumerate(runs):
            for record in run.records(columns):
                if not repeats.is_later(number, record):
                    places = waiting.pop(repeats.content(number, record), [])
                    yield [Part(number, record), *(read(*place) for place in places)]


class _Repeats:
    """What a run commits after this has read it counts as that run's alone."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._contents = [HashIndex() for _ in runs]
        self._first_run = HashIndex()
        repeating = set()
        for number, run in enumerate(runs):
            for table in run.tables(["problem_id", "problem_hash"]):
                for id, content in set(zip(*table.to_pydict().values(), strict=True)):
                    self._contents[number].add(hash63(id), content)
                    if (first := self._first_run.get(content)) is None:
                        self._first_run.add(content, number)
                    elif first != number:
                        repeating.add(number)
        self.runs = sorted(repeating)
        """Those with a problem that an earlier one has."""

    def content(self, number: int, record: Record) -> int | None:
        return self._contents[number].get(hash63(record.problem.id))

    def is_later(self, number: int, record: Record) -> bool:
        content = self.content(number, record)
        return content is not None and self._first_run.get(content) != number
