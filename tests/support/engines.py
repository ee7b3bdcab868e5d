"""Hosts a generator as a replica does: built on one worker thread, and run on another's loop."""

import asyncio
import contextlib
import threading
from array import array
from concurrent.futures import ThreadPoolExecutor

from rollout.core.generation import GenerateRequest, Prefix, Sampling
from rollout.core.messages import Message
from rollout.engines import build_generator, resolve_generator


def request(text, seed=0, prefix=None, temperature=0.0, **sampling):
    messages = (Message("user", text),)
    return GenerateRequest(
        messages, Sampling(temperature, **sampling), seed, prefix or Prefix(), offsets=True
    )


def numbers(packed):
    return list(array("i", packed))


def extended(prefix, completion):
    """The prefix that continues a completion."""
    text = prefix.text + completion.text
    if not completion.ids:
        return Prefix(text, prefix.ids, prefix.covered)
    return Prefix(text, prefix.ids + completion.ids, len(text))


class Host:
    def __init__(self, generator, loop):
        self.generator = generator
        self._loop = loop

    def start(self, request):
        return asyncio.run_coroutine_threadsafe(self.generator.run(request), self._loop)

    def run(self, request):
        return self.start(request).result(120)

    def wait_for(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(120)

    def run_all(self, requests):
        return [future.result(120) for future in list(map(self.start, requests))]

    def close(self):
        asyncio.run_coroutine_threadsafe(self.generator.close(), self._loop).result(60)


@contextlib.contextmanager
def hosted(config, build=build_generator):
    with ThreadPoolExecutor(1) as worker:
        generator = worker.submit(build, resolve_generator(config)).result()
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        with contextlib.closing(Host(generator, loop)) as host:
            yield host
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
