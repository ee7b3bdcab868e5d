"""A problem that fails keeps what it has paid for, and its resume pays only for the rest."""

import asyncio
import itertools
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from rollout.errors import RequestError
from rollout.store.folder import Folder
from rollout.store.journal import Journal
from rollout.store.run import Run
from tests.support.faults import Fleet
from tests.support.local import SIMULATED, LocalScheduler, driver_of, prepared, rows, simulate
from tests.support.virtual import run_virtually

ONE = ("problems.limit=1", "problems.min_operations=3")
SCORED = "verifier.engine=simulated"


def attempt(output, *settings, fails=lambda kind, request: None):
    async def drive():
        slow = "generator.simulation.token_seconds=0.03"
        scheduler = LocalScheduler(Fleet(fails=fails))
        try:
            return await driver_of(prepared(output, *SIMULATED, slow, *settings)).run(scheduler)
        finally:
            await scheduler.close()

    assert run_virtually(drive()) is None
    return Run(output)


def refusing(number, of_kind="generator"):
    """Fails one request, by its order of arrival."""
    count = itertools.count()

    def fails(kind, request):
        return RequestError("refused") if kind == of_kind and next(count) == number else None

    return fails


def served(run, role="generator"):
    return sum(run.status().replica_requests[role])


@pytest.mark.parametrize("number", [0, 31, 63])
def test_after_63_of_64_the_resume_pays_for_one(tmp_path, number):
    run = attempt(tmp_path / "run", *ONE, "strategy.n=64", fails=refusing(number))
    assert run.status().state == "failed problems"
    run = attempt(tmp_path / "run", *ONE, "strategy.n=64")
    assert served(run) == 1
    assert rows(run) == rows(simulate(tmp_path / "whole", *ONE, "strategy.n=64"))
    assert list((tmp_path / "run/journal").iterdir()) == []


@pytest.mark.parametrize(
    ("kind", "number", "settings"),
    [
        ("generator", 1, ("strategy.name=beam", SCORED)),
        ("generator", 9, ("strategy.name=beam", SCORED)),
        ("verifier", 0, ("strategy.name=beam", SCORED)),
        ("generator", 9, ("strategy.name=dvts", SCORED)),
        ("generator", 5, ("strategy.name=revision", "strategy.chains=4")),
        ("generator", 12, ("strategy.name=shepherd", "strategy.rollouts=2")),
        ("grader", 0, (SCORED,)),
    ],
)
def test_no_token_is_paid_for_twice(tmp_path, kind, number, settings):
    whole = attempt(tmp_path / "whole", *ONE, *settings)
    run = attempt(tmp_path / "run", *ONE, *settings, fails=refusing(number, kind))
    assert run.status().state == "failed problems"
    run = attempt(tmp_path / "run", *ONE, *settings)
    assert rows(run) == rows(whole)
    assert run.status().spent_tokens == whole.status().spent_tokens


def test_results_outlast_a_second_failure(tmp_path):
    for _ in range(2):
        run = attempt(tmp_path, *ONE, fails=refusing(0))
    assert (served(run), run.status().problems_failed) == (1, 1)
    assert served(attempt(tmp_path, *ONE)) == 1


def test_requests_that_have_not_started_are_left_for_the_resume(tmp_path):
    settings = (*ONE, "strategy.n=64", "generator.max_requests=2")
    first = served(attempt(tmp_path, *settings, fails=refusing(0)))
    assert first < 8
    assert first + served(attempt(tmp_path, *settings)) == 65


async def crashes(ctx, cfg):
    drawing = asyncio.create_task(ctx.sample(4))
    await asyncio.sleep(0.1)
    raise KeyError(drawing)


def test_a_strategy_that_crashes_keeps_its_running_requests(tmp_path):
    attempt(tmp_path, *ONE, f"strategy.name={__name__}:crashes")
    [results] = Journal(Folder(str(tmp_path))).load(lambda problem_id: True).values()
    assert [result.finish for result in results.values()] == ["stop"] * 4


def test_the_journal_keeps_only_the_failed_problems(tmp_path):
    run = attempt(tmp_path, "problems.limit=20", fails=refusing(0))
    kept = [pq.read_table(file)["problem_id"] for file in (tmp_path / "journal").iterdir()]
    [failure] = run.failures()
    assert [i for ids in kept for i in ids.to_pylist()] == [failure.problem_id] * 7


def test_scores_that_failed_their_problem_are_asked_for_again(tmp_path, monkeypatch):
    from rollout.verifiers.simulated import SimulatedVerifier

    async def one_too_many(self, request, run=SimulatedVerifier.run):
        scores = await run(self, request)
        return replace(scores, step_scores=(*scores.step_scores, 0.5))

    with monkeypatch.context() as broken:
        broken.setattr(SimulatedVerifier, "run", one_too_many)
        assert attempt(tmp_path, *ONE, SCORED).status().problems_failed == 1
    run = attempt(tmp_path, *ONE, SCORED)
    assert (run.status().state, served(run)) == ("complete", 0)
