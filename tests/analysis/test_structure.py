"""What a strategy declares of its samples, and what a report makes of that."""

import json
import sys
from dataclasses import asdict

import pyarrow.parquet as pq
import pytest

import rollout
from rollout import Structure, UsageError
from rollout.loading.load import load
from rollout.runs.rescore import prepare_revisit
from rollout.store import format_1
from rollout.strategies import STRATEGIES
from tests.support.local import execute, rows, simulate
from tests.support.reports import points, report_on

SOURCE = """
from dataclasses import dataclass
from rollout import StrategyConfig, Structure

@dataclass(frozen=True)
class Independent(StrategyConfig):
    def structure(self):
        return Structure(independent="sample")

@dataclass(frozen=True)
class TakesTheLast(Independent):
    def choose(self, candidates, method):
        return candidates[-1]

async def undeclared(ctx, cfg: StrategyConfig):
    return await ctx.sample(cfg.n)

async def declared(ctx, cfg: Independent):
    return await ctx.sample(cfg.n)

async def takes_the_last(ctx, cfg: TakesTheLast):
    return await ctx.sample(cfg.n)

async def filters(ctx, cfg: Independent):
    return (await ctx.sample(2 * cfg.n))[: cfg.n]

async def stops_early(ctx, cfg: Independent):
    return await ctx.sample(cfg.n - 1)
"""
SIZE = ("strategy.n=4", "problems.limit=12")


@pytest.fixture
def run_of(tmp_path, monkeypatch):
    """A run of one of the user's strategies, opened after its code is gone."""

    def run(function):
        file = tmp_path / "their_strategies.py"
        file.write_text(SOURCE)
        monkeypatch.syspath_prepend(tmp_path)
        simulate(tmp_path / function, f"strategy.name=their_strategies:{function}", *SIZE)
        file.unlink()
        del sys.modules["their_strategies"]
        return rollout.open(tmp_path / function)

    return run


def test_declared_independent_samples_get_the_curve_of_best_of_n(run_of, tmp_path):
    theirs = points(report_on(run_of("declared")))
    ours = points(report_on(simulate(tmp_path / "ours", *SIZE)))
    assert {n for _, n in theirs} == {1, 2, 4}
    assert {key: (p.accuracy, p.tokens) for key, p in theirs.items()} == {
        key: (p.accuracy, p.tokens) for key, p in ours.items()
    }


@pytest.mark.parametrize("function", ["undeclared", "filters", "stops_early"])
def test_a_run_that_is_not_known_to_be_independent_is_one_point(run_of, function):
    run = run_of(function)
    found = points(report_on(run))
    assert {n for _, n in found} == {4}
    assert found["selected", 4].tokens == pytest.approx(run.status().generated_tokens / 12)


def test_a_strategy_that_chooses_for_itself_is_judged_by_its_own_choice(run_of):
    run = run_of("takes_the_last")
    report = report_on(run)
    right = sum(row["correct"] for row in rows(run) if row["sample_id"] == "3")
    assert report.runs[0].method == "selected"
    assert points(report)["selected", 4].accuracy == pytest.approx(right / 12)
    assert ("majority", 2) in points(report)


def test_an_unknown_unit_is_refused():
    with pytest.raises(UsageError, match='did you mean "sample"'):
        Structure(independent="samples")


@pytest.mark.parametrize(
    "settings",
    [
        *({"name": name} for name in STRATEGIES if name in format_1._STRATEGY_DEFAULTS),
        {"name": "best_of_n"},
        {"name": "shepherd", "search": "binary"},
        {"name": "revision", "chains": 2, "length": 3},
        {"name": "dvts", "width": 2},
    ],
)
def test_a_run_of_format_1_has_the_structure_that_its_strategy_declares(settings):
    strategy = load({"strategy": settings}).strategy
    assert format_1.structure(asdict(strategy)) == strategy.structure()


def test_a_policy_run_without_the_bin_column_is_graded_again_by_its_bins(tmp_path):
    choices = [{"name": "best_of_n", "n": 2}, {"name": "best_of_n", "n": 6, "select": "best"}]
    policy = ("strategy.probe=2", "strategy.edges=0.7", f"strategy.choices={json.dumps(choices)}")
    settings = ("strategy.name=compute_optimal", "verifier.engine=simulated", "problems.limit=20")
    run = simulate(tmp_path / "old", *settings, *policy)
    before = rows(run)
    assert {row["difficulty_bin"] for row in before} == {1, 2}
    for shard in (tmp_path / "old/samples").glob("*.parquet"):
        table = pq.read_table(shard).drop_columns("difficulty_bin")
        footer = pq.read_metadata(shard).metadata
        pq.write_table(
            table.replace_schema_metadata({b"rollout.tally": footer[b"rollout.tally"]}), shard
        )

    old, new = rollout.open(tmp_path / "old"), tmp_path / "new"
    assert execute(prepare_revisit(old, "grade", {"output": str(new)})) is None
    after = rows(rollout.open(new))
    for column in ("difficulty_bin", "selected"):
        assert [row[column] for row in after] == [row[column] for row in before]
