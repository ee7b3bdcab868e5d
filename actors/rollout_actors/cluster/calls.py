"""One remote call both takes mail to a replica and brings a collection back.

A call costs its caller about half a millisecond of CPU time, whatever it carries. So the call that
brought mail stays open until there is a collection for it, and one is made with no mail only when
none is open. Ray may start an async actor's calls in any order, so they are numbered.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable

MOST_OPEN = 5
_NUMBER_BYTES = 8
"""The number leads the mail: Ray passes bytes as they are, but would serialize an integer."""


class Caller:
    """The pool's end. One task may `send`, while another does `receive`."""

    def __init__(self, call: Callable[[bytes], Awaitable[bytes]]) -> None:
        """`call` makes the call at once, whenever its reply is awaited."""
        self._call = call
        self._numbers = itertools.count()
        self._open: deque[Awaitable[bytes]] = deque()
        self._has_room = asyncio.Event()

    async def send(self, mail: bytes) -> None:
        """Returns once there may be another call, so mail gathers while the replica is behind."""
        self._open.append(self._call(next(self._numbers).to_bytes(_NUMBER_BYTES) + mail))
        while len(self._open) >= MOST_OPEN:
            self._has_room.clear()
            await self._has_room.wait()

    async def receive(self) -> bytes:
        if not self._open:
            await self.send(b"")
        reply = await self._open[0]
        self._open.popleft()
        self._has_room.set()
        return reply


class Answerer:
    """The replica's end. It takes mail and answers in the order in which the calls were made."""

    def __init__(
        self,
        deliver: Callable[[bytes], Awaitable[None]],
        collect: Callable[[], Awaitable[bytes]],
        hurry: Callable[[], None],
    ) -> None:
        """`hurry` has the running or the next `collect` return at once."""
        self._deliver, self._collect, self._hurry = deliver, collect, hurry
        self._delivered = self._answered = 0
        self._turns = asyncio.Condition()
        self._collecting = asyncio.Lock()

    async def answer(self, numbered: bytes) -> bytes:
        number, mail = int.from_bytes(numbered[:_NUMBER_BYTES]), numbered[_NUMBER_BYTES:]
        async with self._turns:
            await self._turns.wait_for(lambda: self._delivered == number)
            if mail:
                await self._deliver(mail)
            self._delivered += 1
            self._turns.notify_all()
        if self._delivered - self._answered >= MOST_OPEN:
            self._hurry()  # Or the pool could send nothing until a request had ended.
        async with self._collecting:
            collected = await self._collect()
            self._answered += 1
            return collected
