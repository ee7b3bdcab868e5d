"""Whatever an engine gives, its request ends and the run does too."""

import threading
from dataclasses import dataclass, replace

import numpy as np
import pytest

from rollout.config.grader import GraderConfig
from rollout.core.generation import Completion
from rollout.engines.openai.replies import cached_tokens
from rollout.grading import sandbox
from rollout.runs.specs import Spec
from rollout.serving import Capacity
from rollout.store.run import Run
from rollout_actors.local import LocalReplica
from rollout_actors.pool.stats import PoolStats
from tests.support.local import SIMULATED, execute, over_the_wire, prepared

GOOD = Completion("It is 4.", "stop", 5, 4)


@dataclass(frozen=True)
class WithLock(Completion):
    lock: object = None


class Engine:
    capacity = Capacity(4)
    progress = generated = 0
    result = GOOD

    def __init__(self, config):
        pass

    async def run(self, request):
        return self.result

    async def close(self):
        pass


class Remote(LocalReplica):
    async def collect(self):
        return over_the_wire(await super().collect())


def run_of(path, engine=f"{__name__}:Engine"):
    settings = (f"generator.engine={engine}", "problems.limit=2", "strategy.n=2")
    return execute(prepared(path, *SIMULATED, *settings), Remote)


@pytest.mark.parametrize(
    ("result", "named"),
    [
        (None, "NoneType in place of a Completion"),
        (threading.Lock(), "lock in place of a Completion"),
        (replace(GOOD, cached_tokens="0"), "cached_tokens cannot be '0'"),
        (replace(GOOD, generated_tokens=None), "generated_tokens cannot be None"),
        (replace(GOOD, text="\ud800"), "text cannot be"),
        (replace(GOOD, finish="eos"), "finish cannot be 'eos'"),
        (replace(GOOD, ids=(number for number in ())), "ids cannot be"),
    ],
)
def test_a_wrong_result_fails_its_problem_and_is_named(result, named, tmp_path, monkeypatch):
    monkeypatch.setattr(Engine, "result", result)
    assert run_of(tmp_path) is None
    assert [named in failure.message for failure in Run(tmp_path).failures()] == [True, True]


def test_a_result_that_means_the_same_is_taken(tmp_path, monkeypatch):
    result = WithLock("It is 4.", "stop", np.int64(5), 4, lock=threading.Lock())
    monkeypatch.setattr(Engine, "result", result)
    assert run_of(tmp_path) is None
    status = Run(tmp_path).status()
    assert (status.problems_done, status.prompt_tokens, status.generated_tokens) == (2, 20, 16)


@pytest.mark.parametrize("capacity", [4, Capacity(0), Capacity("4")])
def test_a_wrong_capacity_stops_the_run(capacity, tmp_path, monkeypatch):
    monkeypatch.setattr(Engine, "capacity", capacity)
    assert "cannot start: the engine's capacity is" in run_of(tmp_path)


def test_an_exception_in_the_pool_fails_the_request_and_does_not_lose_it(tmp_path, monkeypatch):
    monkeypatch.setattr(PoolStats, "count", lambda *_: 1 / 0)
    assert run_of(tmp_path, "simulated") is None
    failures = Run(tmp_path).failures()
    assert ["ZeroDivisionError" in failure.message for failure in failures] == [True, True]


@pytest.mark.parametrize(
    ("sent", "count"), [("0", 0), ("12", 12), (3.0, 3), (None, None), ("n/a", None), ([], None)]
)
def test_an_endpoints_cached_tokens_are_a_number_or_unknown(sent, count):
    assert cached_tokens({"prompt_tokens_details": {"cached_tokens": sent}}) == count
    assert cached_tokens({"prompt_tokens_details": sent}) is None


@pytest.mark.parametrize("cpu_seconds", [0.1, 31, 3600])
def test_a_grader_within_its_limits_is_never_taken_for_stalled(cpu_seconds):
    one_try = sandbox.START_SECONDS + cpu_seconds * sandbox.WALL_PER_CPU_SECOND
    stall = Spec(GraderConfig(cpu_seconds=cpu_seconds)).replicas.stall_seconds
    assert stall > sandbox.TRIES * one_try
