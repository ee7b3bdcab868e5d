"""its_hub's beam search on all problems at once, over the models that `benchmarks.beam` serves."""

import asyncio

import aiohttp
from its_hub import AbstractLanguageModel, AbstractProcessRewardModel, StepGeneration
from its_hub.core.algorithms.beam_search import BeamSearch

from benchmarks.peers import serve

END = "<end>"
"""its_hub ends a beam only at a string. Without one it would go on scoring finished solutions."""


class Served(AbstractLanguageModel, AbstractProcessRewardModel):
    def __init__(self, session: aiohttp.ClientSession, problem: str, prompt: str) -> None:
        self._session, self._problem, self._prompt = session, problem, prompt

    async def agenerate(self, messages, stop=None, **_):
        texts = [turns[1].content if len(turns) > 1 else "" for turns in messages]
        steps = await self._post("/extend", prompt=self._prompt, texts=texts)
        return [{"role": "assistant", "content": text + END * ended} for text, ended in steps]

    async def ascore(self, prompt_or_messages, steps):
        return await self._post("/score", problem=self._problem, texts=steps)

    def score(self, prompt_or_messages, steps):
        raise NotImplementedError("the search is asynchronous")

    async def _post(self, route: str, **body):
        async with self._session.post(route, json=body, raise_for_status=True) as reply:
            return await reply.json()


async def beam(url: str, problems: list[list[str]], n: int, width: int, depth: int, separator: str):
    # It takes one step more than `max_steps`, and its `beam_width` counts the survivors.
    steps = StepGeneration(depth - 1, separator, END, include_stop_str_in_output=True)
    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout()) as session:

        async def solve(problem: str, prompt: str):
            models = Served(session, problem, prompt)
            return await BeamSearch(steps, models, n // width).ainfer(models, prompt, budget=n)

        return await asyncio.gather(*(solve(*problem) for problem in problems))


if __name__ == "__main__":
    serve(lambda **job: asyncio.run(beam(**job)))
