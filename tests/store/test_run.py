"""Runs as they are stored: resuming, reusing, reading back."""

import json
import random
import shutil
from dataclasses import fields
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

import rollout
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.store.manifest import FORMAT_VERSION
from rollout.store.schema import SCHEMA, to_records, to_table
from tests.support.local import SIMULATED, execute, prepared, rows, run_locally, simulate

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests/store/runs/format-1"


def write_problems(path, problems):
    path.write_text("".join(json.dumps(problem) + "\n" for problem in problems))
    return f"problems.path={path}"


def questions(count, **more):
    return [{"question": f"What is {i} + 1?", "answer": i + 1, **more} for i in range(count)]


def test_a_stored_run_of_format_1_opens_whole():
    run = rollout.open(FIXTURE)
    status, table = run.status(), run.table()
    assert run.manifest.format_version == 1
    assert (status.problems_done, status.problems_failed, status.state) == (3, 1, "failed problems")
    assert table.schema == SCHEMA
    stored = pq.read_table(FIXTURE / "samples")
    assert table.select(stored.column_names).to_pylist() == stored.to_pylist()
    assert status.generated_tokens == sum(table["generated_tokens"].to_pylist()) > 0
    assert [failure.error for failure in run.failures()] == ["ContextOverflow"]
    assert all(s.step_labels and s.step_scores for _, samples in run.records() for s in samples)


def test_a_newer_format_is_refused(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "run")
    (tmp_path / "run/run.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UsageError, match=rf"format version {FORMAT_VERSION + 1}.*upgrade"):
        rollout.open(tmp_path / "run")


def test_every_field_of_a_sample_is_stored_read_back_and_documented(tmp_path):
    apart = {"position", "parent", "trace", "step_ends", "token_data"}
    assert {field.name for field in fields(Sample)} - apart <= set(SCHEMA.names)
    run = simulate(
        tmp_path, "strategy.name=lookahead", "verifier.engine=simulated", "problems.limit=3"
    )
    assert to_table(list(to_records(run.table()))) == run.table()
    page = (ROOT / "docs/output.md").read_text()
    assert [name for name in SCHEMA.names if f"`{name}`" not in page] == []


def test_a_pilot_grows_into_the_full_run(tmp_path):
    simulate(tmp_path / "a", "problems.limit=5")
    first = (tmp_path / "a/samples/part-000000.parquet").read_bytes()
    grown = simulate(tmp_path / "a", "problems.limit=20", "generator.min_replicas=2")
    assert (tmp_path / "a/samples/part-000000.parquet").read_bytes() == first
    assert rows(grown) == rows(simulate(tmp_path / "b", "problems.limit=20"))
    assert grown.status().spent_tokens == grown.status().generated_tokens
    query = f"select count(*), count(distinct problem_id) from '{tmp_path}/a/**/*.parquet'"
    assert duckdb.sql(query).fetchall() == [(160, 20)]


def test_changed_settings_are_refused_with_the_keys_that_differ(tmp_path):
    simulate(tmp_path, "problems.limit=2")
    (tmp_path / "p.txt").write_text("{{ problem }}")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(UsageError) as refusal:
        simulate(tmp_path, "generator.temperature=0.9", "seed=2", f"prompts.solve={tmp_path}/p.txt")
    changes = [line.strip() for line in str(refusal.value).splitlines()[1:]]
    assert [line.split(":")[0] for line in changes] == [
        "generator.temperature",
        "prompts.solve",
        "seed",
    ]
    assert changes[0] == "generator.temperature: was 0.7, now 0.9"
    assert sorted(tmp_path.rglob("*")) == before


def test_samples_with_no_manifest_are_not_written_over(tmp_path):
    simulate(tmp_path, "problems.limit=2")
    (tmp_path / "run.json").unlink()
    with pytest.raises(UsageError, match="holds samples but no run"):
        simulate(tmp_path)


def test_a_shuffled_and_longer_file_resumes(tmp_path):
    problems = questions(12)
    simulate(tmp_path / "run", write_problems(tmp_path / "a.jsonl", problems[:7]))
    random.Random(0).shuffle(problems)
    path = write_problems(tmp_path / "b.jsonl", problems)
    assert rows(simulate(tmp_path / "run", path)) == rows(simulate(tmp_path / "whole", path))


@pytest.mark.parametrize(
    ("with_ids", "message"), [(True, "another text or gold"), (False, "holds 1 problems that")]
)
@pytest.mark.parametrize("column", ["question", "answer"])
def test_an_edited_problem_is_refused(tmp_path, with_ids, message, column):
    problems = [p | ({"id": f"q{i}"} if with_ids else {}) for i, p in enumerate(questions(3))]
    simulate(tmp_path / "run", write_problems(tmp_path / "a.jsonl", problems))
    problems[1][column] = "77"
    for limit in ("null", 3):
        with pytest.raises(UsageError, match=message):
            simulate(
                tmp_path / "run",
                write_problems(tmp_path / "a.jsonl", problems),
                f"problems.limit={limit}",
            )


def test_an_over_long_problem_fails_alone_and_is_tried_again(tmp_path):
    problems = [{"id": "long", "question": "word " * 500}, {"id": "short", "question": "Why?"}]
    settings = (*SIMULATED, "generator.context_length=200")
    run = run_locally(tmp_path / "run", *settings, write_problems(tmp_path / "a.jsonl", problems))
    assert [(f.problem_id, f.error) for f in run.failures()] == [("long", "ContextOverflow")]
    assert {(row["problem_id"], row["verdict"], row["correct"]) for row in rows(run)} == {
        ("short", "no_gold", None)
    }
    assert run.status().accuracy == {}
    problems[0]["question"] = "Why not?"
    run = run_locally(tmp_path / "run", *settings, write_problems(tmp_path / "a.jsonl", problems))
    assert (run.status().state, list((tmp_path / "run/errors").iterdir())) == ("complete", [])


def test_partitions_write_one_log(tmp_path):
    whole = simulate(tmp_path / "whole", "problems.limit=30")
    jobs = [
        prepared(tmp_path / "parts", *SIMULATED, "problems.limit=30", f"problems.partition={i}/3")
        for i in range(3)
    ]
    for job in jobs:
        assert 0 < job.todo.total < 30
        assert execute(job) is None
        status = rollout.open(tmp_path / "parts").status()
        assert status.state == ("complete" if job is jobs[-1] else "unfinished")
    assert status.problems_total == 30
    assert rows(rollout.open(tmp_path / "parts")) == rows(whole)


def test_reuse_pays_only_for_what_is_new(tmp_path):
    settings = ("problems.limit=10", "verifier.engine=simulated", "generator.max_tokens=40")
    settings += (
        "generator.simulation.thinking_tokens=20",
        "generator.simulation.thinking_spread=1",
    )
    small = simulate(tmp_path / "4", *settings, "strategy.n=4").status()
    assert 0 < small.cut_off_rate < 1
    large = simulate(tmp_path / "16", *settings, "strategy.n=16", f"reuse={tmp_path / '4'}")
    fresh = simulate(tmp_path / "fresh", *settings, "strategy.n=16")
    apart = ("cached_tokens", "reused_tokens")
    assert rows(large, apart) == rows(fresh, apart)
    status = large.status()
    assert status.reused_tokens == small.generated_tokens
    assert status.spent_tokens == status.generated_tokens - small.generated_tokens
    assert status.replica_requests["generator"] == [120]
    assert status.replica_requests["verifier"] == [
        fresh.status().replica_requests["verifier"][0] - small.replica_requests["verifier"][0]
    ]
    with pytest.raises(UsageError, match=r"generator\.top_k: was 0, now 5"):
        simulate(tmp_path / "other", *settings, "generator.top_k=5", f"reuse={tmp_path / '4'}")


def test_status_reads_no_sample_text(tmp_path):
    expected = simulate(tmp_path, "problems.limit=20").status()
    shard = tmp_path / "samples/part-000000.parquet"
    data, footer = shard.read_bytes(), pq.read_metadata(shard).serialized_size + 8
    shard.write_bytes(bytes(len(data) - footer) + data[-footer:])
    assert rollout.open(tmp_path).status() == expected


def test_reuse_takes_no_whole_solution_for_a_step(tmp_path):
    beam = (
        "strategy.name=beam",
        "verifier.engine=simulated",
        "generator.simulation.thinking_tokens=100",
    )
    beam += ("problems.limit=2", "problems.min_operations=1", "problems.max_operations=1")
    first = simulate(tmp_path / "a", *beam)
    reused = simulate(tmp_path / "b", *beam, "steps.reasoning=true", f"reuse={first.path}")
    assert rows(reused) == rows(simulate(tmp_path / "c", *beam, "steps.reasoning=true"))
