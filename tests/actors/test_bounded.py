"""Memory is bounded in bytes. These count what is held, with every bound scaled down."""

import asyncio
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rollout.config.settings import read_settings
from rollout.runs.importing import prepare_import
from rollout.runs.rescore import prepare_revisit
from rollout.store import parts, run, spool
from rollout.store.imported import Columns, Declared
from rollout.store.run import Run
from rollout_actors import scheduler
from rollout_actors.driver import driver
from tests.support.local import SIMULATED, LocalScheduler, driver_of, prepared, simulate

PROBLEMS = 60
LONG = (f"problems.limit={PROBLEMS}", "strategy.n=2", "generator.simulation.thinking_tokens=2000")
BOUND = 100_000


@pytest.fixture(scope="module", autouse=True)
def small_bounds():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "PART_BYTES", BOUND)
        patch.setattr(driver, "INBOX_BYTES", BOUND)
        patch.setattr(scheduler, "MAX_GRADING_BYTES", BOUND)
        patch.setattr(scheduler, "REPORT_SECONDS", 0.01)
        yield


@pytest.fixture(scope="module")
def source(small_bounds, tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("source"), *LONG)


def characters(records):
    return sum(len(sample.output) for _, samples in records for sample in samples)


class Counting(LocalScheduler):
    """Counts the text of the problems that it has been handed, and has not given back."""

    def __init__(self):
        super().__init__()
        self.held, self.peak = {}, 0

    async def exchange(self, tasks):
        for task in tasks:
            texts = [sample.output for sample in task.stored or ()]
            texts += [result.text for result in task.replay.values()]
            self.held[task.problem.id] = sum(map(len, texts))
        self.peak = max(self.peak, sum(self.held.values()))
        report = await super().exchange(tasks)
        for outcome in report.outcomes:
            del self.held[outcome.problem_id]
        return report


def score(source, output):
    settings = ["verifier.engine=simulated", "verifier.max_requests=2", f"output={output}"]
    return prepare_revisit(source, "score", read_settings(settings))


def reuse(source, output):
    return prepared(output, *SIMULATED, *LONG, f"reuse={source.path}")


def imported(source, output):
    file = output.with_suffix(".jsonl")
    rows = (
        {"problem": problem.text, "answer": problem.gold, "completions": [s.output for s in made]}
        for problem, made in source.records()
    )
    file.write_text("\n".join(map(json.dumps, rows)))
    return prepare_import(str(file), Columns(), {"output": str(output)}, Declared())


@pytest.mark.parametrize("command", [score, reuse, imported])
def test_the_scheduler_holds_a_bounded_share_of_long_traces(source, tmp_path, command):
    async def drive():
        counting = Counting()
        try:
            assert await driver_of(command(source, tmp_path / "new")).run(counting) is None
        finally:
            await counting.close()
        return counting.peak

    peak, total = asyncio.run(drive()), characters(source.records())
    assert characters(Run(tmp_path / "new").records()) == total > 10 * BOUND
    assert 0 < peak < 5 * BOUND


def test_a_run_is_read_in_parts_of_whole_problems(source, monkeypatch):
    sizes, read_shard = [], run.read_shard

    def counted(*arguments):
        table = read_shard(*arguments)
        sizes.append(table.nbytes)
        return table

    monkeypatch.setattr(run, "read_shard", counted)
    assert [len(samples) for _, samples in source.records()] == [2] * PROBLEMS
    assert max(sizes) < 2 * BOUND < sum(sizes) / 5


def test_the_spool_holds_few_bytes_at_a_time(source, tmp_path, monkeypatch):
    sizes, dump = [], spool.pickle.dump

    def counted(batch, file):
        sizes.append(characters((task.problem, task.stored) for task in batch))
        dump(batch, file)

    monkeypatch.setattr(spool.pickle, "dump", counted)
    assert len(list(score(source, tmp_path / "new").todo)) == PROBLEMS
    assert max(sizes) < BOUND


@pytest.mark.parametrize("seed", range(20))
def test_parts_split_no_problem_whatever_the_row_groups(seed):
    rng = random.Random(seed)
    ids = [str(problem) for problem in range(30) for _ in range(rng.randint(1, 6))]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": ids}), sink, row_group_size=rng.randint(1, 20))
    file = pq.ParquetFile(pa.BufferReader(sink.getvalue()))
    found = list(parts.find_parts(ids, file.metadata))
    assert [problem for part in found for problem in part.problems] == list(map(str, range(30)))
    for part in found:
        rows = file.read_row_groups(part.groups)["id"].to_pylist()
        assert rows == [each for each in ids if each in part.problems]
