"""Whole runs on the official vLLM, through Ray, with a generator and a judge on one card."""

import json
import os
from pathlib import Path

import duckdb
import pytest

from rollout.config.settings import read_settings
from rollout.loading.load import load
from rollout.runs.prepare import prepare
from rollout.store.run import Run
from rollout.strategies import STRATEGIES
from rollout.strategies.policy import Allocation, Policy, conditions, to_yaml
from rollout_jobs.terminal import TerminalRuntime
from tests.support import card
from tests.support.card.shapes import QWEN3_1_7B, shaped_model
from tests.support.local import rows
from tests.support.reports import write_rows

pytestmark = pytest.mark.official

SUM = {
    "problem": "What is 17 + 25?",
    "answer": "42",
    "completions": [
        "<think>\nTens give 30.\n\nIs it \\boxed{32}?\n</think>\n\n"
        f"Add the tens.\n\nAdd the ones.\n\nThe sum is \\boxed{{{answer}}}."
        for answer in (42, 42, 41)
    ],
}
SMALL = {
    "best_of_n": ["strategy.n=4"],
    "revision": ["strategy.chains=1", "strategy.length=2"],
    "shepherd": ["strategy.n=1", "strategy.rollouts=2", "steps.max_count=4"],
    "beam": ["strategy.n=2", "strategy.width=2", "strategy.depth=4"],
}
"""The strategies that also run on real traces."""


def shortest_traces():
    folder = os.environ.get("ROLLOUT_TEST_DATA")
    lines = Path(folder, "traces/qwen3_8b.jsonl").read_text().splitlines() if folder else []
    return sorted(map(json.loads, lines), key=lambda row: max(map(len, row["completions"])))[:3]


@pytest.fixture(scope="module")
def solve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("official")
    models = [
        f"generator.model={shaped_model(folder / 'generator')}",
        f"verifier.model={shaped_model(folder / 'judge', QWEN3_1_7B)}",
        "verifier.level=step",
    ]
    traces = write_rows(folder / "traces.jsonl", [SUM, *shortest_traces()])

    def solve(problems, *settings):
        work = tmp_path_factory.mktemp("run")
        known = [{"problem": row["problem"], "answer": row["answer"]} for row in problems]
        path = write_rows(work / "problems.jsonl", known)
        settings = [*models, f"problems.path={path}", f"output={work}/run", *settings]
        assert session.execute(prepare(load(read_settings(settings)))) is None
        run = Run(work / "run")
        assert (run.status().state, run.config["generator"]["engine"]) == ("complete", "vllm")
        return run

    with pytest.MonkeyPatch.context() as patch, TerminalRuntime() as session:
        card.plug_in(patch, traces=traces, speed=100)
        yield solve


@pytest.mark.parametrize("name", SMALL)
def test_real_traces_come_out_whole_and_graded(name, solve, data):
    problems = shortest_traces()
    run = solve(problems, f"strategy.name={name}", *SMALL[name])

    written = {row["problem"].strip(): row["completions"] for row in problems}
    finished = [row for row in rows(run) if row["candidate"]]
    assert {row["problem"] for row in finished} == set(written)
    for row in finished:
        whole = f"<think>\n{row['reasoning']}\n</think>\n\n{row['text']}"
        assert whole in written[row["problem"]]
        assert (row["finish_reason"], row["verdict"]) == ("stop", "correct")
        assert len(row["step_scores"]) == len(row["steps"])
        if name == "shepherd":
            assert row["step_labels"] == [True] * 4
            assert row["step_rollouts"] == [2, 2, 2, 1]
            assert all(step in row["reasoning"] for step in row["steps"][:-1])
            assert row["steps"][-1].endswith(row["text"].strip())
    count = f"select count(*) from '{run.path}/samples/*.parquet' where candidate and correct"
    assert duckdb.sql(count).fetchall() == [(len(finished),)]
    assert run.status().cached_tokens > 0


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy_finishes_and_takes_no_answer_from_the_thinking(name, solve, tmp_path):
    settings = ["generator.max_tokens=200"]
    if name == "compute_optimal":
        fingerprint = solve([SUM], *settings).manifest.fingerprint
        budgets = {8: Allocation(2, (0.99,), ({"name": "best_of_n"}, {"name": "beam", "n": 4}))}
        (tmp_path / "policy.yaml").write_text(to_yaml(Policy(budgets, conditions(fingerprint))))
        settings.append(f"strategy.policy={tmp_path}/policy.yaml")
    run = solve([SUM], f"strategy.name={name}", *settings)
    answers = {row["answer"] for row in rows(run) if row["candidate"]}
    assert answers and answers <= {"41", "42"}
