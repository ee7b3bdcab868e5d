import asyncio
import pickle
import random

import pytest

from rollout_actors.cluster.calls import MOST_OPEN, Answerer, Caller
from tests.support.virtual import run_virtually


class Line:
    """Both ends, over a network that takes `delay()` each way. Mail is its own result."""

    def __init__(self, delay, work):
        self.calls, self.delivered, self.collected, self.received = 0, [], [], []
        self._delay, self._work = delay, work
        self._ended, self._due = [], asyncio.Event()
        self._answerer = Answerer(self._deliver, self._collect, self._due.set)
        self.caller = Caller(lambda mail: asyncio.ensure_future(self._call(mail)))

    async def receive(self, count):
        while len(self.received) < count:
            self.received += pickle.loads(await self.caller.receive())

    async def _call(self, mail):
        self.calls += 1
        await asyncio.sleep(self._delay())
        reply = await self._answerer.answer(mail)
        await asyncio.sleep(self._delay())
        return reply

    async def _deliver(self, mail):
        self.delivered.append(mail)
        asyncio.get_running_loop().call_later(self._work, self._end, mail)

    def _end(self, mail):
        self._ended.append(mail)
        self._due.set()

    async def _collect(self):
        await self._due.wait()
        self._due.clear()
        ended, self._ended = self._ended, []
        self.collected += ended
        return pickle.dumps(ended)


def exchanged(mails, pause, delay, work):
    """The line, and when the last mail had been sent."""

    async def main():
        line, loop = Line(delay, work), asyncio.get_running_loop()
        began = loop.time()
        receiving = asyncio.create_task(line.receive(len(mails)))
        for mail in mails:
            await asyncio.sleep(pause())
            await line.caller.send(mail)
        sent = loop.time() - began
        await receiving
        return line, sent

    return run_virtually(main())


MAILS = [b"%d" % number for number in range(20 * MOST_OPEN)]


@pytest.mark.parametrize("seed", range(20))
def test_mail_and_results_keep_their_order_though_calls_overtake_each_other(seed):
    rng = random.Random(seed)
    line, _ = exchanged(MAILS, lambda: rng.uniform(0.001, 0.2), rng.random, rng.random())
    assert line.delivered == MAILS
    assert line.received == line.collected
    assert sorted(line.received, key=int) == MAILS


def test_mail_and_its_result_take_one_call():
    line, _ = exchanged(MAILS, pause=lambda: 1, delay=lambda: 0.01, work=0.5)
    assert line.calls == len(MAILS) + 1


def test_mail_does_not_wait_for_a_request_to_end():
    _, sent = exchanged(MAILS, pause=lambda: 0, delay=lambda: 0.01, work=3600)
    assert sent < 0.02 * len(MAILS)
