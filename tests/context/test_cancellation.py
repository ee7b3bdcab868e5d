"""Whatever a strategy cancels, its rows add up to what the run spent."""

import asyncio
import contextlib
import random
from dataclasses import dataclass

import pyarrow.parquet as pq
import pytest

import rollout
from rollout import Needs, StrategyConfig
from rollout.analysis.report import make_report
from rollout.analysis.rows import measure
from rollout.engines.simulated import SimulatedGenerator
from rollout.store.run import Run
from tests.support.faults import Fleet, KillableScheduler
from tests.support.local import SIMULATED, driver_of, prepared
from tests.support.virtual import run_virtually

SLOW = (
    *SIMULATED,
    "problems.limit=3",
    "generator.simulation.token_seconds=0.01",
    "generator.simulation.thinking_tokens=200",
    "generator.simulation.thinking_spread=0.5",
)
SCORED = ("verifier.engine=simulated", "verifier.simulation.token_seconds=0.01")


def run(output, strategy, *settings, meanwhile=None):
    job = prepared(output, *SLOW, f"strategy.name={__name__}:{strategy}", *settings)
    fleet = Fleet()
    scheduler = KillableScheduler(fleet)

    async def drive():
        beside = [meanwhile(scheduler, fleet)] if meanwhile else []
        stopped, *_ = await asyncio.gather(driver_of(job).run(scheduler), *beside)
        await scheduler.close()
        return stopped

    assert run_virtually(drive()) is None
    result = Run(output)
    assert result.failures() == []
    return result, fleet


def rows_of(result, **equal):
    rows = result.table().to_pylist()
    return [row for row in rows if all(row[column] == value for column, value in equal.items())]


def computed(fleet, kind="generator"):
    return sum(replica._engine.progress for replica in fleet.of(kind))


async def first_of(calls):
    done, rest = await asyncio.wait(map(asyncio.create_task, calls), return_when="FIRST_COMPLETED")
    return done.pop().result(), rest


async def races(ctx, cfg):
    winner, rest = await first_of(ctx.sample(1, start=i) for i in range(8))
    for task in rest:
        task.cancel()
    return winner


async def returns_early(ctx, cfg):
    winner, _ = await first_of(ctx.sample(4, start=i) for i in (0, 4, 8))
    return winner


async def times_out(ctx, cfg):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(ctx.sample(8), 2.3)
    return ctx.samples


async def gets_nothing(ctx, cfg):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(ctx.sample(8), 0.1)
    return []


async def in_a_group(ctx, cfg):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(2.3), asyncio.TaskGroup() as group:
            group.create_task(ctx.extend(ctx.root, 4, steps=2))
            group.create_task(ctx.ask(ctx.messages, [(8,), (9,)]))
    return []


@pytest.mark.parametrize(
    "strategy", ["races", "returns_early", "times_out", "gets_nothing", "in_a_group"]
)
def test_the_rows_pay_for_every_token(tmp_path, strategy):
    result, fleet = run(tmp_path, strategy)
    status = result.status()
    assert status.generated_tokens == status.spent_tokens == computed(fleet)
    cancelled = rows_of(result, origin="cancelled")
    assert len(cancelled) == 3
    for row in cancelled:
        assert row["generated_tokens"] > 0 and row["prompt_tokens"] > 0
        assert (row["kind"], row["text"], row["correct"]) == ("auxiliary", "", None)
        assert not row["candidate"]
    assert {row["finish_reason"] for row in rows_of(result, kind="solution")} <= {"stop"}


def test_reports_include_the_cancelled_tokens_and_exports_have_no_cancelled_row(tmp_path):
    result, fleet = run(tmp_path / "run", "races", "generator.simulation.step_error=0")
    points = make_report([measure(result)], [{}]).curves
    assert points and all(point.tokens == pytest.approx(computed(fleet) / 3) for point in points)
    rollout.export(result, format="sft", to=tmp_path / "sft")
    [exported] = (tmp_path / "sft").glob("*.parquet")
    assert pq.read_table(exported).num_rows == 3


async def times_out_and_waits(ctx, cfg):
    await gets_nothing(ctx, cfg)
    await asyncio.sleep(60)
    return []


def test_every_request_of_a_call_stops_at_once(tmp_path):
    result, _ = run(tmp_path, "times_out_and_waits", "problems.limit=1")
    assert 8 * 8 <= result.status().spent_tokens <= 8 * 12  # 0.1 s is 10 tokens.


async def whole(ctx, cfg):
    return await ctx.sample(8)


async def asks_again(ctx, cfg):
    await times_out(ctx, cfg)
    return await ctx.sample(8)


def test_finished_samples_are_stored_and_handed_out_again(tmp_path):
    def texts(result):
        rows = rows_of(result, kind="solution")
        return {(row["problem_id"], row["sample_id"], row["reasoning"]) for row in rows}

    expected = texts(run(tmp_path / "whole", "whole")[0])
    finished = texts(run(tmp_path / "some", "times_out")[0])
    assert finished and finished < expected
    again, fleet = run(tmp_path / "again", "asks_again")
    assert texts(again) == expected
    assert len(fleet.of("generator")[0].seen) == 2 * len(expected) - len(finished)
    assert again.status().generated_tokens == computed(fleet)


@dataclass(frozen=True)
class EverythingConfig(StrategyConfig):
    def needs(self):
        return Needs(verifier=True, continuation=True, rollouts=2)


async def cancels_at_random(ctx, cfg: EverythingConfig):
    rng = random.Random(ctx.problem)
    first, *others = await ctx.sample(4)
    calls = [
        ctx.sample(3, start=4),
        ctx.extend(ctx.root, range(10, 13), steps=3),
        ctx.roll_out(first, 1, range(3)),
        ctx.score(others),
        ctx.group(others),
    ]
    tasks = list(map(asyncio.create_task, calls))
    for task in rng.sample(tasks, rng.randint(0, len(tasks))):
        await asyncio.sleep(rng.choice([0, 0.01, 0.1, 0.3, 1]))
        task.cancel()
    return [first]


@pytest.mark.parametrize("slots", [2, 256])
def test_any_call_may_be_cancelled_at_any_time(tmp_path, slots):
    settings = ("problems.limit=30", f"generator.max_requests={slots}", *SCORED)
    result, fleet = run(tmp_path, "cancels_at_random", *settings)
    status = result.status()
    assert status.generated_tokens == status.spent_tokens == computed(fleet)
    assert status.verifier_tokens == computed(fleet, "verifier")


async def races_and_waits(ctx, cfg):
    winner = await races(ctx, cfg)
    await asyncio.sleep(100)
    return winner


def test_what_was_cancelled_before_a_crash_is_still_charged(tmp_path):
    async def crash(scheduler, fleet):
        await asyncio.sleep(50)
        scheduler.doomed = True

    result, fleet = run(tmp_path, "races_and_waits", meanwhile=crash)
    assert len(fleet.of("generator")) == 2
    assert result.status().generated_tokens == computed(fleet) > 1000


def test_a_replica_that_dies_with_cancelled_requests_holds_up_no_problem(tmp_path):
    async def hang(scheduler, fleet):
        while not any(replica.seen for replica in fleet.of("generator")):
            await asyncio.sleep(0.01)
        fleet.of("generator")[0].state = "hung"

    result, _ = run(tmp_path, "outwaits", "generator.stall_seconds=5", meanwhile=hang)
    assert len(rows_of(result, selected=True)) == 3


async def outwaits(ctx, cfg):
    await gets_nothing(ctx, cfg)
    return await ctx.sample(1)


class Silent(SimulatedGenerator):
    async def run(self, request):
        try:
            return await super().run(request)
        except asyncio.CancelledError:
            raise asyncio.CancelledError from None


def test_the_cost_is_unknown_if_the_engine_does_not_give_it(tmp_path):
    result, _ = run(tmp_path, "races", f"generator.engine={__name__}:Silent")
    assert [row["generated_tokens"] for row in rows_of(result, origin="cancelled")] == [None] * 3
    assert result.status().generated_tokens is None
    assert len(rows_of(result, selected=True)) == 3
