"""`rollout.Session` in this process. tests/actors/test_session_on_ray.py has it on Ray."""

import asyncio
import gc
import itertools
import sys
from dataclasses import dataclass

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rollout
from rollout.engines.simulated import SimulatedGenerator
from rollout.problems import arithmetic
from rollout.runs.session_call import settings_for_call
from tests.support.cluster import wait_until
from tests.support.local import rows
from tests.support.reports import write_rows

PROBLEMS = [
    {"question": problem.text, "answer": int(problem.gold)}
    for problem in itertools.islice(arithmetic.generate(0, 2, 3), 4)
]
SLOW = {"simulation": {"token_seconds": 0.01}}


def counted():
    """An engine class of its own, which counts its loads and may be told to fail them."""

    class Counted(SimulatedGenerator):
        loads, broken = 0, False

        def __init__(self, config):
            if Counted.broken:
                raise OSError("the weights are not there yet")
            Counted.loads += 1
            super().__init__(config)

    return Counted


@pytest.fixture(scope="module")
def session():
    with rollout.Session("generator.engine=simulated", "strategy.n=2", local=True) as opened:
        yield opened


def test_other_sampling_and_other_strategies_use_the_loaded_model():
    engine, first = counted(), {"name": "best_of_n", "n": 2}
    with rollout.Session(generator={"engine": engine}, strategy=first, local=True) as session:
        runs = [session.solve(PROBLEMS, generator={"temperature": t}) for t in (0.3, 0.7, 1.0)]
        revised = session.solve(PROBLEMS, strategy={"name": "revision", "chains": 1, "length": 3})
    assert engine.loads == 1
    assert [run.config["generator"]["temperature"] for run in runs] == [0.3, 0.7, 1.0]
    assert [run.table().num_rows for run in (*runs, revised)] == [8, 8, 8, 12]


@pytest.mark.parametrize(
    "convert",
    [
        iter,
        pd.DataFrame,
        pa.Table.from_pylist,
        lambda given: datasets.Dataset.from_list(given).with_format("numpy"),
        lambda given: [row | {"answer": np.int64(row["answer"])} for row in given],
    ],
)
def test_problems_in_memory_give_the_rows_of_a_file(session, convert, tmp_path):
    from_file = session.solve(write_rows(tmp_path / "problems.jsonl", PROBLEMS))
    assert rows(session.solve(convert(PROBLEMS))) == rows(from_file)


def test_strings_have_no_gold_and_a_gap_in_a_column_changes_no_other_gold(session):
    texts = [row["question"] for row in PROBLEMS[:2]]
    assert {(r["problem"], r["gold"]) for r in rows(session.solve(texts))} == {
        (text, None) for text in texts
    }
    frame = pd.DataFrame({"question": texts, "answer": [18, None]})
    assert {row["gold"] for row in rows(session.solve(frame))} == {"18", None}


@pytest.mark.parametrize(
    ("problems", "message"),
    [
        ([], "there are none"),
        (["One?", 2], "item 2 is of type int"),
        (7, "give a list of strings or dicts"),
        ({"question": ["One?"]}, "not a mapping"),
        ([{"foo": "One?"}], "foo"),
    ],
)
def test_bad_problems_are_refused_and_the_session_goes_on(session, problems, message):
    with pytest.raises(rollout.UsageError, match=message):
        session.solve(problems)
    assert session.solve(PROBLEMS[:1]).status().state == "complete"


def test_a_strategy_and_a_grader_may_be_the_functions_themselves(session, tmp_path):
    @dataclass(frozen=True)
    class Config(rollout.StrategyConfig):
        extra: int = 1

    async def one_more(ctx, cfg: Config):
        return await ctx.sample(cfg.n + cfg.extra)

    for verdict in (True, False):
        run = session.solve(
            PROBLEMS[:1],
            strategy={"name": one_more, "extra": 2},
            grader=lambda attempt, verdict=verdict: verdict,
        )
        assert [row["correct"] for row in rows(run)] == [verdict] * 4


def test_a_recipes_input_and_output_do_not_bind_other_problems(tmp_path):
    recipe = ("problems.path=builtin:arithmetic", "problems.limit=2", f"output={tmp_path}")
    with rollout.Session(*recipe, "generator.engine=simulated", local=True) as session:
        own, other, again = session.solve(), session.solve(PROBLEMS), session.solve(PROBLEMS)
        cooler = session.solve(PROBLEMS, "generator.temperature=0.1")
    assert (own.path, own.status().problems_done) == (str(tmp_path), 2)
    assert other.status().problems_done == 4
    assert other.path == again.path != cooler.path
    assert again.status().spent_tokens == again.status().generated_tokens


def test_calls_at_once_give_the_rows_of_calls_in_turn_and_each_pays_its_own():
    async def both(session):
        calls = [session.asolve(PROBLEMS, generator=SLOW, strategy={"n": n}) for n in (2, 6)]
        return await asyncio.gather(*calls)

    engine = counted()
    with rollout.Session(generator={"engine": engine}, local=True) as session:
        together = asyncio.run(both(session))
        assert engine.loads == 1
        apart = [session.solve(PROBLEMS, strategy={"n": n}) for n in (2, 6)]
    assert list(map(rows, together)) == list(map(rows, apart))
    spent = [run.status().spent_tokens for run in together]
    stored = [run.status().generated_tokens for run in together]
    assert spent == stored


def test_a_cancelled_call_and_a_spent_budget_stop_their_own_runs_alone(session, tmp_path):
    many = {"path": "builtin:arithmetic", "limit": 2000}

    async def three():
        cancelled = asyncio.create_task(session.asolve(many, generator=SLOW, output=tmp_path))
        poor = asyncio.create_task(session.asolve(many, generator=SLOW, budget={"tokens": 500}))
        whole = await session.asolve(PROBLEMS, generator=SLOW)
        while not (tmp_path / "run.json").exists():
            await asyncio.sleep(0.1)
        cancelled.cancel()
        return whole, await asyncio.gather(cancelled, poor, return_exceptions=True)

    whole, (cancelled, poor) = asyncio.run(three())
    assert whole.status().state == "complete"
    assert isinstance(cancelled, asyncio.CancelledError)
    assert isinstance(poor, rollout.RunStopped) and "budget" in str(poor)
    assert rollout.open(tmp_path).status().stopped == "interrupted"


def test_a_model_that_could_not_start_is_tried_again_by_the_next_call():
    engine = counted()
    with rollout.Session(generator={"engine": engine}, local=True) as session:
        engine.broken = True
        with pytest.raises(rollout.RunStopped, match="not there yet"):
            session.solve(PROBLEMS)
        engine.broken = False
        assert session.solve(PROBLEMS).status().state == "complete"


def test_a_mistake_shows_at_once_and_a_closed_session_says_so():
    with pytest.raises(rollout.UsageError, match=r'did you mean "generator\.temperature"'):
        rollout.Session(temperature=0.3)
    session = rollout.Session("generator.engine=simulated", local=True)
    session.close()
    with pytest.raises(rollout.UsageError, match="closed"):
        session.solve(PROBLEMS)


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        pd.DataFrame,
        lambda columns: datasets.Dataset(pa.table(columns)),
        lambda columns: [{name: cells[0] for name, cells in columns.items()}],
    ],
)
def test_a_float32_gold_keeps_its_digits(session, convert):
    problems = convert({"question": ["How much?"], "answer": np.array([2.7], np.float32)})
    assert {row["gold"] for row in rows(session.solve(problems))} == {"2.7"}


def test_another_model_or_endpoint_takes_nothing_that_was_meant_for_the_sessions():
    own = {"model": "small", "weights": "/small", "revision": "abc", "temperature": 0.1}
    endpoint = {"base_url": "http://127.0.0.1:9/a", "api_key_env": "KEY"}
    session = {"generator": own, "teacher": endpoint, "verifier": {"model": "a", "format": "trl"}}
    changes = {
        "generator": {"model": "large"},
        "teacher": {"base_url": "http://127.0.0.1:9/b"},
        "verifier": {"model": "b"},
    }
    with settings_for_call(session, changes, None) as call:
        laid = {role: call.settings[role] for role in changes}
    assert laid == changes | {"generator": {"model": "large", "temperature": 0.1}}


@pytest.mark.parametrize("in_task", [False, True])
def test_a_strategy_that_exits_fails_its_problem(session, in_task):
    async def leave():
        sys.exit(3)

    async def leaves(ctx, cfg):
        await (asyncio.create_task(leave()) if in_task else leave())

    [failure] = session.solve(PROBLEMS[:1], strategy=leaves).failures()
    assert failure.error == "SystemExit"


def test_closing_waits_for_a_call_that_was_just_cancelled(tmp_path):
    async def cancel_and_close():
        async with rollout.Session("generator.engine=simulated", local=True) as session:
            many = {"path": "builtin:arithmetic", "limit": 2000}
            call = asyncio.create_task(session.asolve(many, generator=SLOW, output=tmp_path))
            while not (tmp_path / "run.json").exists():
                await asyncio.sleep(0.1)
            call.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([call], timeout=5)
        return call.cancelled()

    assert asyncio.run(cancel_and_close())
    assert rollout.open(tmp_path).status().stopped == "interrupted"


def test_the_same_function_resumes_its_call_until_what_it_holds_changes(tmp_path):
    wanted = {"samples": 1}

    async def some(ctx, cfg):
        return await ctx.sample(wanted["samples"])

    engine = {"engine": counted()}
    with rollout.Session(output=tmp_path, local=True) as session:
        first, again = (session.solve(PROBLEMS, strategy=some, generator=engine) for _ in range(2))
        wanted["samples"] = 2
        changed = session.solve(PROBLEMS, strategy=some, generator=engine)
    assert engine["engine"].loads == 1
    assert changed.table().num_rows == 2 * first.table().num_rows == 2 * again.table().num_rows

    with rollout.Session("generator.engine=simulated", output=tmp_path, local=True) as session:
        assert len({session.solve(PROBLEMS, strategy=some).path for _ in range(2)}) == 1


def test_a_dropped_session_lets_go_of_its_models():
    session = rollout.Session("generator.engine=simulated", local=True)
    session.solve(PROBLEMS[:1])
    runtime = session._runtime
    del session
    gc.collect()
    wait_until(lambda: runtime.is_closed, 10)
