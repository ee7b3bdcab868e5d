"""Pickles a pool's mail to one replica, with only the part of each prefix that the replica lacks.

The replica keeps every rope that it was sent for as long as the scheduler has that rope. The two
ends live and die together, so a replica that replaces a lost one is sent each prefix whole, once.
"""

import copyreg
import io
import itertools
import pickle
import weakref
from typing import Any

from rollout.core.rope import Rope


class _Sent(weakref.ref[Rope[Any]]):
    """A rope that the replica has."""

    __slots__ = ("key", "number")
    key: int
    number: int


class Sender:
    """Its mail must all be loaded, in order, by one `Receiver`."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._sent: dict[int, _Sent] = {}
        """By the rope's `id`."""
        self._gone: list[int] = []
        self._on_death = self._forget  # One bound method serves them all.

    def dumps(self, mail: object) -> bytes:
        gone, self._gone = self._gone, []
        file = io.BytesIO()
        pickler = pickle.Pickler(file)
        pickler.dispatch_table = {**copyreg.dispatch_table, Rope: self._reduce}
        pickler.dump((mail, gone))
        return file.getvalue()

    def _reduce(self, rope: Rope[Any]) -> tuple[Any, ...]:
        held: Rope[Any] | None = rope
        while held is not None and id(held) not in self._sent:
            held = held.before
        if held is rope:
            return _rope, (self._sent[id(rope)].number,)
        sent = _Sent(rope, self._on_death)
        sent.key, sent.number = id(rope), next(self._numbers)
        self._sent[sent.key] = sent
        if held is None:
            return _rope, (sent.number, rope.whole())
        return _rope, (sent.number, rope.beyond(held), self._sent[id(held)].number)

    def _forget(self, sent: Any) -> None:
        del self._sent[sent.key]
        self._gone.append(sent.number)


class Receiver:
    def __init__(self) -> None:
        self._ropes: dict[int, Rope[Any]] = {}

    def __len__(self) -> int:
        return len(self._ropes)

    def loads(self, data: bytes) -> Any:
        mail, gone = _Unpickler(data, self).load()
        for number in gone:
            del self._ropes[number]
        return mail

    def rope(self, number: int, added: Any = None, before: int | None = None) -> Rope[Any]:
        """The one of this number, which is new if anything is `added`."""
        if added is not None:
            self._ropes[number] = Rope(added, None if before is None else self._ropes[before])
        return self._ropes[number]


def _rope(*_: object) -> None:
    """Stands in a pickle for `Receiver.rope`."""
    raise pickle.UnpicklingError("this mail needs the receiver that had the earlier mail")


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, receiver: Receiver) -> None:
        super().__init__(io.BytesIO(data))
        self._receiver = receiver

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._receiver.rope if found is _rope else found
