"""A generator that needs no model, for dry runs, capacity planning and tests.

It solves a built-in problem at one operation a step. Each step goes wrong with a stated chance and
a wrong solution never recovers, so a right prefix with k steps to go is worth (1 - chance) ** k.
A token is a word with the white space after it.
"""

import asyncio
import bisect
import itertools
import random
import re
from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache

from rollout.base.hashing import hash63
from rollout.config.generator import GeneratorConfig
from rollout.core.generation import Completion, Finish, GenerateRequest
from rollout.core.reasoning import is_thinking, rest_of_closing
from rollout.engines.drafts import draft_of
from rollout.engines.loops import LoopWatch
from rollout.engines.simulated_tokens import Typing, with_token_data
from rollout.errors import ContextOverflow
from rollout.problems import arithmetic
from rollout.serving import Capacity, Usage

CONTEXT = 131_072
STEP_RESULT = re.compile(r"= (-?\d+)\.")

_OPENERS = ("So ", "Now ", "Next ", "Then ", "Here ", "Thus ", "Hence ", "Also ")
_MUSINGS = ("hmm ", "wait ", "maybe ", "check ", "again ", "so ", "perhaps ", "right ")
_PARAGRAPH_TOKENS = 64
_CACHED_PREFIXES = 50_000


class SimulatedClock:
    """Spends the time that tokens would take, with a bounded number of requests at once."""

    def __init__(self, requests: int, token_seconds: float) -> None:
        self.progress = 0
        self._slots = asyncio.Semaphore(requests)
        self._token_seconds = token_seconds

    async def spend(self, tokens: int, on_tick: Callable[[int], None] | None = None) -> None:
        """If it is cancelled, the error's `Usage` has the tokens that there was time for."""
        if not self._token_seconds:
            self.progress += tokens
            return
        per_tick = max(1, int(0.5 / self._token_seconds))
        done = 0
        try:
            async with self._slots:
                while done < tokens:
                    count = min(per_tick, tokens - done)
                    began = self._now()
                    try:
                        await asyncio.sleep(count * self._token_seconds)
                    except asyncio.CancelledError:
                        count = min(count, int((self._now() - began) / self._token_seconds))
                        raise
                    finally:
                        done += count
                        self.progress += count
                    if on_tick:
                        on_tick(count)
        except asyncio.CancelledError:
            raise asyncio.CancelledError(Usage(generated_tokens=done)) from None

    @staticmethod
    def _now() -> float:
        return asyncio.get_running_loop().time()


class SimulatedGenerator:
    def __init__(self, config: GeneratorConfig) -> None:
        self._settings = config.simulation
        self._context = config.context_length or CONTEXT
        self.capacity = Capacity(config.max_requests or 256, self._settings.kv_tokens)
        self._clock = SimulatedClock(self.capacity.requests, self._settings.token_seconds)
        self._cache: OrderedDict[int, None] = OrderedDict()

    @property
    def generated(self) -> int:
        return self._clock.progress

    @property
    def progress(self) -> int:
        return self._clock.progress

    async def close(self) -> None:
        self._cache.clear()

    async def run(self, request: GenerateRequest) -> Completion:
        prompt = "\n".join(message.content for message in request.messages)
        prefix = request.prefix.text
        sampling = request.sampling
        prompt_tokens = len(prompt.split())
        prefix_tokens = len(prefix.split())
        if prompt_tokens + sampling.reserve >= self._context:
            raise ContextOverflow(
                f"the prompt has {prompt_tokens:,} tokens, and the context holds {self._context:,}"
            )
        limit = min(sampling.max_tokens or self._context, self._context - prompt_tokens)
        room = max(0, limit - prefix_tokens)

        seed = request.seed if sampling.temperature else hash63(prompt + prefix)
        task, rng = _calculation(prompt), random.Random(seed)
        words = self._continue(task, prefix, rng)
        forced = None
        if sampling.thinking_tokens is not None:
            left = max(0, sampling.thinking_tokens - prefix_tokens)
            thought = prefix + "".join(words[:left])
            if left + 1 < room and is_thinking(thought, opened=False):
                forced, closing = left, rest_of_closing(thought)
                words[left:] = [closing, *self._continue(task, thought + closing, rng)]
        stuck = self._settings.loop_rate and rng.random() < self._settings.loop_rate
        if stuck:
            words += [f" \\boxed{{{task.values[-1]}}}."] * (room + 1)
        count = len(words) + 1  # with the end-of-sequence token
        finish: Finish = "stop"
        pause = min(sampling.max_new_tokens or count, _first_stop(words, sampling.stop) or count)
        if pause < count:
            count, finish = pause, "pause"
        if count > room or (count == room and finish == "pause"):
            count, finish = room, "length"
        if stuck and sampling.stop_loops and (looped := _first_loop(prefix, words[:count])):
            count, finish = looped, "loop"
        text = "".join(words[:count])

        cached = prompt_tokens if self._seen(prompt) else 0
        if prefix and self._seen(prompt + prefix):
            cached = prompt_tokens + prefix_tokens
        draft = draft_of(request) if self._settings.token_seconds else None
        typing = Typing(draft, words) if draft else None
        kept = typing.done if typing else 0
        try:
            await self._clock.spend(count - kept, typing.advance if typing else None)
        except asyncio.CancelledError as error:
            if done := kept + (Usage.carried_by(error).generated_tokens or 0):
                usage = Usage(prompt_tokens + prefix_tokens, done, cached)
                raise asyncio.CancelledError(usage) from None
            raise
        if finish == "pause":
            self._seen(prompt + prefix + text)
        cost = prompt_tokens + prefix_tokens, count, cached
        cut = forced is not None and forced < count
        completion = Completion(text, finish, *cost, thinking_cut=cut)
        if sampling.logprobs is None:
            return completion
        return with_token_data(completion, request, prompt, words[:count], forced)

    def _seen(self, text: str) -> bool:
        """Whether a prefix cache would hold `text`, as it will from now on."""
        key = hash(text)
        seen = key in self._cache
        self._cache[key] = None
        self._cache.move_to_end(key)
        if len(self._cache) > _CACHED_PREFIXES:
            self._cache.popitem(last=False)
        return seen

    def _continue(self, task: arithmetic.Calculation, prefix: str, rng: random.Random) -> list[str]:
        _, closed, response = prefix.rpartition("</think>")
        thinking: list[str] = []
        if self._settings.thinking_tokens and not closed and not STEP_RESULT.search(prefix):
            thinking = self._think(len(prefix.split()), rng)
            response = ""
        written = [int(result) for result in STEP_RESULT.findall(response)]
        return thinking + self._solve(task, written, rng)[len(response.split()) :]

    def _think(self, done: int, rng: random.Random) -> list[str]:
        spread = rng.lognormvariate(0, self._settings.thinking_spread)
        length = int(self._settings.thinking_tokens * spread)
        paragraph = [*rng.choices(_MUSINGS, k=_PARAGRAPH_TOKENS - 1), "yes.\n\n"]
        words = ["<think>\n", *itertools.islice(itertools.cycle(paragraph), length)]
        # Numbered, so that long thinking is no loop.
        for place in range(2 * _PARAGRAPH_TOKENS, len(words), _PARAGRAPH_TOKENS):
            words[place] = f"yes#{place // _PARAGRAPH_TOKENS}.\n\n"
        return [*words[done:], "</think>\n\n"]

    def _solve(
        self, task: arithmetic.Calculation, written: list[int], rng: random.Random
    ) -> list[str]:
        words: list[str] = []
        value = task.start
        lost = False
        for index, (operation, truth) in enumerate(zip(task.operations, task.values, strict=True)):
            result = operation.apply(value)
            if index < len(written):
                result = written[index]
            else:
                if rng.random() < self._settings.step_error:
                    tempted = rng.random() < self._settings.agreement
                    result += 1 + index % 3 if tempted else rng.choice((-1, 1)) * rng.randint(1, 40)
                if lost and result == truth:
                    result += 1
            opener = _OPENERS[int(rng.random() * len(_OPENERS))]
            words += (opener, f"{value} ", f"{operation.symbol} ", f"{operation.operand} ", "= ")
            words.append(f"{result}.\n\n")
            value = result
            lost = lost or result != truth
        words[-1:] = (f"{value}. ", "The ", "answer ", "is ", f"\\boxed{{{value}}}.")
        return words


@lru_cache(maxsize=4096)
def _calculation(prompt: str) -> arithmetic.Calculation:
    """Any other problem gets the solution of an unrelated built-in one, which suits a dry run."""
    task = arithmetic.parse(prompt)
    task = task or arithmetic.parse(next(arithmetic.generate(hash63(prompt), 4, 8)).text)
    assert task is not None
    return task


def _first_loop(prefix: str, words: list[str]) -> int | None:
    """How many words it takes to see a loop."""
    watch = LoopWatch(prefix)
    return next((count for count, word in enumerate(words, 1) if watch.loops_after(word)), None)


def _first_stop(words: list[str], stops: tuple[str, ...]) -> int | None:
    """How many words it takes to complete a stop string."""
    text = "".join(words) if stops else ""
    ends = [text.index(stop) + len(stop) for stop in stops if stop in text]
    if not ends:
        return None
    return bisect.bisect_left(list(itertools.accumulate(map(len, words))), min(ends)) + 1
