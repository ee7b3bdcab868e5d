"""What the simulated model writes: a recorded trace where one fits the prompt, and else noise.

As with a real model, the next token depends only on the tokens so far and the seed.
"""

import json
import math
import random
import re
from collections import deque

END_CHANCE = 1 / 400
BREAK_CHANCE = 1 / 40
GREEDY_SEED = 2**64 + 12_345
ASSISTANT = "<|im_start|>assistant\n"


def logprobs(ids, wanted):
    """Made-up log-probabilities of the tokens `wanted` after `ids`. Together they hold 90%."""
    weights = [random.Random(f"{sum(ids)} {len(ids)} {token}").random() for token in wanted]
    return [math.log(0.9 * weight / sum(weights)) for weight in weights]


class Model:
    def __init__(self, tokenizer, traces):
        self._tokenizer = tokenizer
        self.end = tokenizer.eos_token_id
        self.step_break = self._encode("\n\n")
        pieces = {i: tokenizer.decode([i]) for i in range(min(len(tokenizer), 4096))}
        words = [i for i, piece in pieces.items() if re.fullmatch(" [a-z]{3,}", piece)]
        self.words = words or [i for i, piece in pieces.items() if piece.strip().isalnum()]
        self._traces = {}
        if traces:
            with open(traces, encoding="utf-8") as lines:
                rows = map(json.loads, lines)
                self._traces = {row["problem"].strip(): row["completions"] for row in rows}

    def begin(self, ids, sampling):
        greedy = sampling.temperature == 0 or sampling.top_k == 1
        greedy = greedy or sampling.top_p < 1e-3 or sampling.min_p == 1
        seed = random.getrandbits(63) if sampling.seed is None else sampling.seed
        if greedy:
            seed = GREEDY_SEED
        return Output(self, ids, seed, self._rest_of_trace(ids, seed))

    def _rest_of_trace(self, ids, seed):
        if not self._traces:
            return []
        prompt, _, written = self._tokenizer.decode(ids).rpartition(ASSISTANT)
        fitting = [
            trace
            for problem, traces in self._traces.items()
            if problem in prompt
            for trace in traces
            if trace.startswith(written)
        ]
        if not fitting:
            return []
        return [*self._encode(random.Random(seed).choice(fitting)[len(written) :]), self.end]

    def _encode(self, text):
        return self._tokenizer.encode(text, add_special_tokens=False)


class Output:
    """One request's tokens, its prompt included."""

    def __init__(self, model, ids, seed, planned):
        self._model, self._seed = model, seed
        self._planned = deque(planned)
        self._total = sum(ids)
        self.length = len(ids)

    def next_token(self):
        if not self._planned:
            self._planned.extend(self._noise())
        token = self._planned.popleft()
        self._total += token
        self.length += 1
        return token

    def _noise(self):
        draw = random.Random(hash((self._seed, self._total, self.length)))
        chance = draw.random()
        if chance < END_CHANCE:
            return [self._model.end]
        if chance < END_CHANCE + BREAK_CHANCE:
            return self._model.step_break
        return [draw.choice(self._model.words)]
