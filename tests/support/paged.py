"""A generator that schedules as vLLM does, in virtual time: first come, first served, while its
cache has room, with the youngest request preempted when it has none. Its steps cost what an 8B
model's do on the simulated card."""

import asyncio
from collections import deque
from dataclasses import dataclass

from rollout.core.generation import Completion
from rollout.serving import Capacity, Occupancy

STEP_SECONDS, TOKEN_SECONDS, READ_SECONDS = 1e-3, 25e-6, 49e-9
FREE_TOKENS = 200
"""A step with fewer costs as much, since it reads all the weights."""


@dataclass(eq=False)
class Sequence:
    shared: object
    prompt: int
    length: int
    ended: asyncio.Future
    done: int = 0


class PagedEngine:
    """`sizes(request)` gives what names its prefix, that prefix's tokens, and its output's.

    Each request also holds `state` tokens' worth, as on a hybrid model. It takes `stride` steps at
    a time.
    """

    def __init__(self, sizes, tokens=430_000, requests=1024, state=0, stride=32):
        self.capacity = Capacity(requests, tokens)
        self.occupancy = Occupancy()
        self.progress = self.preemptions = self.recomputed = 0
        self.most_running = self.most_waiting = 0
        self._sizes, self._state, self._stride = sizes, state, stride
        self._waiting, self._running, self._loop = deque(), [], None

    async def run(self, request):
        sequence = Sequence(*self._sizes(request), asyncio.get_running_loop().create_future())
        self._waiting.append(sequence)
        if not self._loop or self._loop.done():
            self._loop = asyncio.create_task(self._serve())
        await sequence.ended
        return Completion("", "stop", sequence.prompt, sequence.length)

    async def close(self):
        pass

    def _held(self):
        prefixes = {each.shared: each.prompt for each in self._running}
        own = sum(each.done + self._stride + self._state for each in self._running)
        return sum(prefixes.values()) + own

    def _schedule(self):
        """Gives the tokens to compute before the batch can decode, and the preemptions."""
        computed = preempted = 0
        while (held := self._held()) > self.capacity.tokens:
            self._waiting.appendleft(self._running.pop())
            preempted += 1
        cached = {each.shared for each in self._running}
        while self._waiting and not preempted and len(self._running) < self.capacity.requests:
            first = self._waiting[0]
            new = first.done + (0 if first.shared in cached else first.prompt)
            if (held := held + new + self._stride + self._state) > self.capacity.tokens:
                break
            self._running.append(self._waiting.popleft())
            cached.add(first.shared)
            computed += new
            self.recomputed += first.done
        return computed, preempted

    async def _serve(self):
        while self._waiting or self._running:
            computed, preempted = self._schedule()
            self.most_running = max(self.most_running, len(self._running))
            self.most_waiting = max(self.most_waiting, len(self._waiting))
            steps = [min(self._stride, each.length - each.done) for each in self._running]
            read = sum(n * (s.prompt + s.done) for n, s in zip(steps, self._running, strict=True))
            tokens = max(sum(steps), FREE_TOKENS * max(steps)) + computed
            seconds = STEP_SECONDS * max(steps) + TOKEN_SECONDS * tokens + READ_SECONDS * read
            await asyncio.sleep(seconds)
            self.progress += sum(steps)
            for count, sequence in zip(steps, self._running, strict=True):
                sequence.done += count
                if sequence.done == sequence.length and not sequence.ended.done():
                    sequence.ended.set_result(None)
            self._running = [each for each in self._running if not each.ended.done()]
            self.preemptions += preempted
            self.occupancy = Occupancy(len(self._running), self._held() / self.capacity.tokens)
