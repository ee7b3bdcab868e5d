"""A long search is stored once, and read back whole."""

import pyarrow.parquet as pq
import pytest

from rollout.context import stem
from rollout.runs.rescore import prepare_revisit
from rollout.store import shards
from rollout.store.run import Run
from rollout.store.schema import SCHEMA, to_table
from tests.support.local import execute, rows, simulate

LONG = (
    *("strategy.name=lookahead", "strategy.n=4", "strategy.width=2", "problems.limit=2"),
    *("verifier.engine=simulated", "steps.reasoning=true", "strategy.depth=100"),
    "generator.simulation.thinking_tokens=1500",
)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stem, "SHARED_FROM", 10**9)
        return simulate(tmp_path_factory.mktemp("plain"), *LONG)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("shared"), *LONG)


def stored(run):
    return pq.read_table(f"{run.path.removeprefix('file://')}/samples")


def test_it_is_read_back_as_if_nothing_were_shared(plain, shared):
    assert rows(shared) == rows(plain)
    assert to_table(list(shared.records())) == shared.table()
    for column in ("reasoning", "text", "steps", "step_scores"):
        assert shared.table([column]) == shared.table().select([column])
        read = [getattr(s, column) for _, samples in shared.records([column]) for s in samples]
        assert read == [getattr(s, column) for _, samples in shared.records() for s in samples]


def test_its_files_hold_each_step_once_and_each_solution_whole(plain, shared):
    assert stored(shared).nbytes < stored(plain).nbytes / 4
    assert stored(plain)["added"].null_count == len(stored(plain))
    whole = shared.table().to_pylist()
    for in_file, row in zip(stored(shared).to_pylist(), whole, strict=True):
        if in_file.pop("added"):
            assert row["finish_reason"] == "pause"
            assert in_file["text"] is in_file["reasoning"] is in_file["steps"] is None
        else:
            assert in_file == row


def test_it_is_scored_again_and_stays_shared(plain, shared, tmp_path):
    for name, run in (("plain", plain), ("shared", shared)):
        settings = {"output": str(tmp_path / name), "verifier": {"engine": "simulated"}}
        assert execute(prepare_revisit(run, "score", settings)) is None
    assert rows(Run(tmp_path / "shared")) == rows(Run(tmp_path / "plain"))
    assert stored(Run(tmp_path / "shared")).nbytes < stored(plain).nbytes / 4


def test_a_run_that_began_with_whole_rows_goes_on_with_them(plain, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(shards, "SHARD_SCHEMA", SCHEMA)
        simulate(tmp_path, *LONG, "problems.limit=1")
    run = simulate(tmp_path, *LONG)
    assert stored(run).schema == SCHEMA
    assert stored(run).to_pylist() == run.table().to_pylist()
    assert rows(run) == rows(plain)
