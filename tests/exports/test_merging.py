"""Several runs, exported as one."""

import tracemalloc

import pyarrow.parquet as pq
import pytest

import rollout
from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.runs.rescore import prepare_revisit
from rollout.store.run import Run
from rollout.store.schema import Record
from rollout.store.shards import ShardLog
from rollout_jobs.cli import main
from tests.support.exports import exported, open_run, replies, said, unjudged
from tests.support.local import execute, run_locally, simulate
from tests.support.reports import stored, write_rows


def record(id, text, scores):
    asked = (Message("user", text),)
    samples = [
        said(i, reply, True, score=s, prompt=asked) for i, (reply, s) in enumerate(scores.items())
    ]
    return Record(Problem(id, text, "0"), samples)


def test_content_and_not_the_id_makes_two_problems_one(tmp_path):
    first = [record("1", "A?", {"a": 0.5, "same": 0.6}), record("2", "B?", {"b": 0.1})]
    second = [record("1", "C?", {"same": 0.1}), record("2", "A?", {"same": 0.6, "top": 0.9})]
    runs = [stored(tmp_path / "x/run", first), stored(tmp_path / "y/run", second)]
    rows, summary = exported(runs, tmp_path / "out", "sft", per_problem=2)
    assert replies(rows) == ["same", "top", "b", "same"]
    assert [(row["run"], row["problem_id"]) for row in rows] == [
        *(("1-run", "1"), ("2-run", "2"), ("1-run", "2"), ("2-run", "1"))
    ]
    assert +summary.solutions_dropped == {"duplicate": 1, "beyond 2 rows for a problem": 1}
    assert summary.problems["train"] == 3
    assert replies(exported(runs, tmp_path / "best", "sft", select="best")[0])[0] == "top"
    card = (tmp_path / "out/README.md").read_text()
    assert "## Models, run 2" in card and str(tmp_path) not in card


def test_a_cap_with_no_scores_takes_from_each_run(tmp_path):
    runs = [
        stored(tmp_path / name, [record("1", "A?", {f"{name}1": None, f"{name}2": None})])
        for name in "ab"
    ]
    assert replies(exported(runs, tmp_path / "out", "sft", per_problem=2)[0]) == ["a1", "b1"]


def test_no_row_repeats_and_no_problem_is_on_both_sides(tmp_path):
    runs = [
        simulate(tmp_path / f"n{n}", f"problems.limit={limit}", f"strategy.n={n}")
        for n, limit in ((2, 30), (4, 20), (1, 40))
    ]
    options = {"format": "unpaired", "validation": 0.3}
    rollout.export(runs, to=tmp_path / "list", **options)
    rollout.export(*runs, to=tmp_path / "each", **options)
    command = ["--format=unpaired", "--validation=0.3", f"--to={tmp_path}/command"]
    assert main(["export", *(run.path for run in runs), *command]) == 0

    def read(name, split):
        rows = pq.read_table(tmp_path / name / f"{split}.parquet").to_pylist()
        return [(row["problem"], row["completion"][0]["content"]) for row in rows]

    for run in runs:
        rollout.export(run, to=f"{run.path}.alone", **options)
    for split in ("train", "validation"):
        alone = {row for run in runs for row in read(f"{run.path}.alone", split)}
        assert read("list", split) == read("each", split) == read("command", split)
        assert sorted(read("list", split)) == sorted(alone)
    assert dict(read("list", "train")).keys().isdisjoint(dict(read("list", "validation")))


def test_memory_does_not_grow_with_the_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("rollout.exports.destination._BATCH_BYTES", 100_000)
    monkeypatch.setattr("rollout.exports.filters.loops", lambda text: False)  # Slow when traced.

    def long_run(name, shards):
        texts = {f"{name}{i} " + "x" * 50_000: 0.5 for i in range(4)}
        first, *others = (record(str(n), f"{n}?", texts) for n in range(shards))
        run = stored(tmp_path / f"{name}{shards}", [first])
        log = ShardLog(run.folder)
        for each in others:
            log.append([each])
        return run

    def peak(shards):
        runs = [long_run(name, shards) for name in "ab"]
        tracemalloc.start()
        try:
            summary = rollout.export(runs, format="sft", to=tmp_path / f"{shards}.parquet")
            assert summary.rows["train"] == 8 * shards
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # The first export also imports modules.
    assert peak(20) < 1.5 * peak(2)


def test_runs_that_do_not_belong_together_are_refused(tmp_path):
    def scored(name):
        settings = ("verifier.engine=simulated", f"verifier.model={name}")
        return open_run(tmp_path / name, [unjudged(0, name, score=0.5)], *settings)

    graded = stored(tmp_path / "graded", [[said(0, "7", True)]])
    plain = stored(tmp_path / "plain", [[said(0, "7", True)]], "generator.chat=false")
    raw = open_run(tmp_path / "raw", [unjudged(0, "8")])
    for runs, message in (
        ([graded, raw], 'chosen differently, by "right" and "all"'),
        ([scored("kind"), scored("harsh")], "scores cannot be compared"),
        ([graded, plain], "differ in their chat template"),
        ([graded, graded], "is named twice"),
        ([], "at least one run"),
    ):
        with pytest.raises(rollout.UsageError, match=message):
            exported(runs, tmp_path / "out", "sft")
    assert replies(exported([graded, raw], tmp_path / "out", "sft", select="all")[0]) == ["7", "8"]


def test_scored_chats_that_end_alike_stay_different_problems(tmp_path):
    def scored(topic):
        turns = [("user", f"Tell me of {topic}."), ("assistant", "No."), ("user", "Go on.")]
        row = {"messages": [{"role": role, "content": content} for role, content in turns]}
        path = write_rows(tmp_path / f"{topic}.jsonl", [row])
        run = run_locally(tmp_path / topic, f"problems.path={path}", "generator.engine=simulated")
        settings = {"output": f"{run.path}-scored", "verifier": {"engine": "simulated"}}
        execute(prepare_revisit(run, "score", settings))
        return Run(settings["output"])

    rows, _ = exported([scored("cats"), scored("dogs")], tmp_path / "out", "sft")
    assert [row["run"] for row in rows] == ["cats-scored", "dogs-scored"]
