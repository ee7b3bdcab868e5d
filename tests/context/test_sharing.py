"""A search whose nodes share their prefixes is the same as one whose nodes hold them whole."""

import asyncio
import pickle
import random
from array import array
from collections import Counter
from dataclasses import fields, replace
from zlib import crc32

import pytest

from rollout.config.settings import read_settings
from rollout.context import stem
from rollout.core.generation import Completion
from rollout.core.grading import Graded, Grouped, Reviewed
from rollout.core.node import Node
from rollout.core.outcome import Solved, Task
from rollout.core.sample import Sample
from rollout.core.scoring import Scores
from rollout.loading.load import load
from rollout.prompts import read_templates
from rollout.runs.solve import Solver
from rollout.store.schema import Record, to_records, to_shard, to_table
from rollout_actors.replica import served
from rollout_actors.wire import Receiver, Sender
from tests.support.scripted import PROBLEM, Submitted

PLAIN = ["a b c ", "é√ ", "So x = 1. " * 15, "y", "\n\n", "\n\n", "\n", " ", ". ", " \n" * 80]
TRICKY = [
    *("<think>", "</think>", "</th", "ink>", "`", " tag", "s", "[/THINK]", "analysis", "Z"),
    *("assistantfinal", "<|END_RESPONSE|>", "\\boxed{1}", "\\bo", "xed{2}", "EN", "D", "<|x|>"),
]


class Engine:
    """Writes anything. Its answer follows from the request, which it records."""

    def __init__(self, seed):
        self.requests = []
        self._seed = seed

    async def run(self, request):
        self.requests.append(repr(request))
        if hasattr(request, "steps"):
            luck = crc32(repr(request.steps).encode()) % 30
            if luck == 0:
                return Scores("too_long", None, None, 0)
            drift = 1 if luck == 1 else 0  # It does not repeat the known scores.
            scores = tuple(crc32(step.encode(), drift) / 2**32 for step in request.steps)
            return Scores("scored", scores[-1], scores, 1)
        rng = random.Random(repr(request))
        tricky = (0.02, 0.1)[self._seed % 2]
        pieces = [rng.choice(TRICKY if rng.random() < tricky else PLAIN) for _ in range(4)]
        if not request.prefix.text and self._seed % 3 == 1:
            pieces.insert(0, "<think>\n")
        ids = array("i", map(len, pieces)).tobytes()
        finish = rng.choices(["pause", "stop", "length"], [60, 1, 1])[0]
        controls = ("<|x|>",) if "<|x|>" in pieces else ()
        opened = self._seed % 3 == 2
        return Completion("".join(pieces), finish, 1, 4, None, ids, b"", opened, controls)


def search(seed, strategy=None):
    """The outcome, the requests as the engines had them, and the journal."""
    rng = random.Random(seed)
    name = strategy or rng.choice(["beam", "dvts", "lookahead"])
    settings = [f"seed={seed}", f"strategy.name={name}", "verifier.engine=simulated"]
    settings += [] if strategy else ["strategy.n=4", "strategy.width=2", "strategy.depth=8"]
    config = load(read_settings(settings))
    rule = replace(
        config.steps,
        separator=rng.choice(["\n\n", "\n", ". "]),
        min_characters=rng.choice([1, 1, 20]),
        max_count=rng.choice([None, None, 7]),
        reasoning=rng.random() < 0.7,
        join_answer=rng.random() < 0.3,
    )
    generator = replace(config.generator, stop=rng.choice([[], ["END"]]))
    prompts = read_templates(("system", "solve"), config.prompts)
    config = replace(config, steps=rule, generator=generator, prompts=prompts)
    engine, journal = Engine(seed), {}
    wire = [Sender(), Receiver()]

    async def serve(role, request):
        if role == "grader":
            graded = [Graded(None, None, "wrong", False)] * len(request.ungraded)
            return Reviewed([Grouped(None, None)] * len(request.outputs), graded)
        if rng.random() < 0.05:  # The replica is lost.
            wire[:] = Sender(), Receiver()
        return await served(engine, wire[1].loads(wire[0].dumps(request)))

    def submit(role, request):
        return Submitted(asyncio.ensure_future(serve(role, request)))

    def solve(replay):
        return asyncio.run(Solver(config).solve(Task(PROBLEM, replay), submit, journal.__setitem__))

    return solve({}), engine.requests, journal, solve


def values(samples):
    return [[getattr(sample, field.name) for field in fields(Sample)] for sample in samples]


def compare(monkeypatch, seed, strategy=None):
    monkeypatch.setattr(stem, "SHARED_FROM", 10**9)
    plain, plain_requests, plain_journal, _ = search(seed, strategy)
    assert isinstance(plain, Solved), plain
    monkeypatch.setattr(stem, "SHARED_FROM", (0, 300)[seed % 5 == 0])
    shared, requests, journal, solve = search(seed, strategy)
    expected = values(plain.samples)
    assert requests == plain_requests
    assert list(journal) == list(plain_journal)
    assert values(shared.samples) == expected
    assert values(pickle.loads(pickle.dumps(shared)).samples) == expected

    [stored] = to_records(to_shard([Record(PROBLEM, shared.samples)]))
    assert values(stored.samples) == expected
    assert to_table([stored]) == to_table([Record(PROBLEM, plain.samples)])

    for replay in (journal, plain_journal):
        assert values(solve(dict(replay)).samples) == expected
    assert requests == plain_requests
    return shared.samples


def test_the_shared_form_equals_the_plain_one(monkeypatch, seeds=range(15)):
    ways = Counter()
    continue_into = stem.NodeStem.continue_into

    def counted(self, child, completion):
        trace = continue_into(self, child, completion)
        ways["from the end" if trace else "whole"] += 1
        return trace

    monkeypatch.setattr(stem.NodeStem, "continue_into", counted)
    for seed in seeds:
        compare(monkeypatch, seed)
    assert ways["from the end"] > ways["whole"] > 100


async def meddling(ctx, cfg):
    """Rewrites its samples, as a user's strategy may."""
    rng, node = random.Random(0), ctx.root
    for depth in range(12):
        [kept, other] = await ctx.extend(node, 1) + await ctx.extend(node, [1], steps=2)
        await ctx.score([kept, other])
        if kept.finished:
            break
        other.notes += (str(kept.step_ends), str(kept.trace))
        changes = {"text": "mine", "reasoning": None, "steps": ("mine",), "kind": "solution"}
        name = rng.choice([*changes, "copy", "append", "nothing", "nothing"])
        if name in changes:
            setattr(kept, name, changes[name])
        if name == "steps":
            kept.step_scores = (0.5,)
        if name == "copy":
            ctx.keep(replace(kept, position=(*kept.position, 7), parent=kept.position))
        node = ctx.append(kept, 9, f"step {depth}") if name == "append" else kept
    return []


@pytest.mark.parametrize("seed", range(6))
def test_a_strategy_may_change_a_shared_sample(monkeypatch, seed):
    samples = compare(monkeypatch, seed, f"{__name__}:meddling")
    assert seed % 5 == 0 or Node in map(type, samples)
