import itertools
import random
from dataclasses import asdict, replace
from statistics import fmean

import numpy as np
import pytest
from pytest import approx

from rollout.analysis.cells import basis
from rollout.analysis.flops import allowance, model_sizes
from rollout.analysis.intervals import Bootstrap
from rollout.core.outcome import Failure
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.store.failures import write_failures
from rollout.store.schema import Record
from tests.support.local import simulate
from tests.support.reports import points, report_on, solution, solutions, stored


def test_runs_are_compared_on_the_problems_that_they_share(tmp_path):
    first = stored(tmp_path / "x/run", [solutions([group]) for group in (0, 0, 0, 1)])
    second = stored(tmp_path / "y/run", [solutions([group]) for group in (0, 0, 1)], first=2)
    write_failures(second.folder, "a", [Failure("p0", "RequestError", "too long")])
    report = report_on(first, second)
    assert [points(report, run)["pass", 1].accuracy for run in (0, 1)] == [0.5, 1]
    counted = [(run.name, run.problems_not_shared, run.problems_failed) for run in report.runs]
    assert counted == [("x/run", 2, 0), ("y/run", 1, 1)]
    assert {(p.problems, p.problems_failed) for p in report.curves} == {(2, 0), (2, 1)}


def test_problems_are_matched_by_content_and_not_by_id(tmp_path):
    def run(name, *problems):
        records = [Record(Problem(key, text, "0"), solutions([0])) for key, text in problems]
        return stored(tmp_path / name, records)

    first = run("a", ("1", "One"), ("1#2", "One"), ("1#3", "One"), ("2", "Two"))
    assert report_on(first).problems == 4
    assert report_on(first, run("b", ("x", "One"), ("y", "One"), ("2", "Other"))).problems == 2
    with pytest.raises(UsageError, match="no problem in common"):
        report_on(first, run("c", ("1", "Another set")))


def test_the_order_of_the_shards_changes_nothing(tmp_path):
    rng = random.Random(0)
    pools = [solutions(rng.choices([0, 1, 2], k=4)) for _ in range(12)]
    records = [Record(Problem(f"p{i}", f"Q{i}", "0"), pool) for i, pool in enumerate(pools)]
    reports = [
        report_on(stored(tmp_path / n, r)) for n, r in (("a", records), ("b", records[::-1]))
    ]
    first, second = ([asdict(point) | {"run": ""} for point in r.curves] for r in reports)
    assert first == second


@pytest.mark.parametrize("problems", [400, 50_000])
def test_an_interval_is_as_wide_as_theory_says(problems):
    values = np.random.default_rng(0).random(problems) < 0.3
    mean, low, high = Bootstrap(np.arange(problems)).estimate(values)
    assert low < mean == values.mean() < high
    assert high - low == approx(2 * 1.96 * values.std() / problems**0.5, rel=0.1)


def test_copies_of_a_problem_do_not_narrow_an_interval(tmp_path):
    def interval(copies):
        records = [
            Record(Problem(f"p{i}#{copy}", f"Q{i}", "0"), solutions([i % 2]))
            for i, copy in itertools.product(range(30), range(copies))
        ]
        point = points(report_on(stored(tmp_path / str(copies), records)))["pass", 1]
        return point.low, point.high

    assert interval(16) == interval(1) == approx((1 / 3, 2 / 3), abs=0.04)


def test_a_curve_states_the_problems_that_are_not_finished(tmp_path, monkeypatch):
    run = stored(tmp_path, [solutions([0])] * 3)
    status = replace(run.status(), problems_total=10, problems_failed=1)
    monkeypatch.setattr(run, "status", lambda: status)
    report = report_on(run)
    assert basis(report, report.runs) == "3 problems, 1 failed, 6 unfinished"


def test_bins_come_from_the_independent_run_and_are_called_oracle(tmp_path):
    pools = [solutions([0] * right + [1] * (4 - right)) for right in (2, 0, 4, 1, 3)]
    search = [solutions([i % 2] * 8) for i in range(5)]
    runs = stored(tmp_path / "a", search, "strategy.name=beam"), stored(tmp_path / "b", pools)
    report = report_on(*runs)
    assert (report.difficulty.run, report.difficulty.binned_by) == (runs[1].path, "oracle")
    assert report.difficulty.pass_rates == [1, 0.75, 0.5, 0.25, 0]
    assert points(report)["majority", 8].by_difficulty == [1, 1, 1, 0, 0]


def test_auc_is_the_share_of_pairs_that_the_verifier_orders_rightly(tmp_path):
    def auc(samples):
        pairs = [(a, b) for a, b in itertools.product(samples, repeat=2) if a.correct > b.correct]
        return fmean((a.score > b.score) + (a.score == b.score) / 2 for a, b in pairs)

    rng = random.Random(2)
    pools = [
        solutions(rng.choices([0, 1], k=3), rng.choices([0.0, 0.25, 0.5, 1.0], k=3))
        for _ in range(40)
    ]
    quality = report_on(stored(tmp_path, pools)).runs[0].verifier
    assert quality.auc == approx(auc([sample for pool in pools for sample in pool]))
    mixed = [pool for pool in pools if len({sample.correct for sample in pool}) == 2]
    assert quality.within_problem_auc == approx(fmean(map(auc, mixed)))


def test_calibration_compares_each_band_with_its_accuracy(tmp_path):
    run = stored(tmp_path, [solutions([0, 1, 1, 1], [1.0, 0.9, 0.0, 0.05])])
    quality = report_on(run).runs[0].verifier
    bands = [(band.samples, band.score, band.accuracy) for band in quality.calibration]
    assert bands == [(2, 0.025, 0), (2, 0.95, 0.5)]
    assert quality.calibration_error == approx((0.025 + 0.45) / 2)


def test_a_revision_is_compared_with_the_draft_behind_its_critique(tmp_path):
    def refined(before, after, **fields):
        return [
            solution(0, before, candidate=False),
            solution((0, 1), None, parent=(0,), kind="auxiliary", candidate=False),
            solution((0, 1, 0), after, parent=(0, 1), origin="revision", **fields),
        ]

    problems = [refined(0, 1), refined(0, 0), refined(1, 0), refined(0, 1, correct=None)]
    rates = report_on(stored(tmp_path, problems, "strategy.name=self_refine")).runs[0].revisions
    assert (rates.right_to_wrong.rate, rates.wrong_to_right.rate) == (0.5, 1)


def test_trace_error_leaves_out_solutions_whose_labels_do_not_decide_it(tmp_path):
    labels = [[True, True], [None, False, True], [None, True], None, [False, False]]
    samples = [solution(i, i // 4, step_labels=steps) for i, steps in enumerate(labels)]
    error = report_on(stored(tmp_path, [samples])).runs[0].trace_error
    assert (error.count, error.of) == (1, 2)


@pytest.mark.parametrize("search", ["all", "binary", "omega"])
def test_trace_error_is_not_given_where_good_steps_are_assumed(tmp_path, search):
    settings = ("problems.limit=4", "strategy.name=shepherd", "strategy.n=4", "strategy.rollouts=2")
    run = simulate(tmp_path, *settings, f"strategy.search={search}", "strategy.skip_uniform=false")
    assert run.status().step_labels["good"]
    assert (report_on(run).runs[0].trace_error is None) == (search != "all")


def test_the_allowance_is_that_of_snell_et_al():
    found = [allowance(14, ratio) for ratio in (0.16, 0.79, 22, None)]
    assert found == approx([257.75, 63.37, 15.77, 14], abs=0.005)


def test_a_larger_model_is_matched_with_the_verifier_counted(tmp_path):
    small = stored(tmp_path / "small", [solutions([0] * 16, [0.5] * 16) for _ in range(4)])
    big = stored(tmp_path / "big", [solutions([group] * 2) for group in (0, 0, 0, 1)])
    sizes = ["generator=1B", "verifier=2B", f"{big.path}:generator=5B"]
    report = report_on(small, big, parameters=sizes, larger=big.path, inference_ratios=[1])
    found = {(m.method, m.inference_ratio): m for m in report.matched}
    # One sample costs 2e10 and its score 12e10. The larger model's one answer costs 10e10.
    assert found["majority", None].budget == approx(10e10)
    assert found["majority", 1].budget == approx(34e10)
    assert (found["majority", None].point.n, found["majority", 1].point.n) == (4, 16)
    assert (found["weighted", None].point, found["weighted", 1].point.n) == (None, 2)
    assert (found["weighted", 1].larger_accuracy, found["weighted", 1].difference) == (0.75, 0.25)
    with pytest.raises(UsageError, match="are not known"):
        report_on(small, big, larger=big.path)
    with pytest.raises(UsageError, match="has no larger model"):
        report_on(small, big, parameters=sizes, larger=small.path)
    with pytest.raises(UsageError, match="is the only run"):
        report_on(big, parameters=sizes[2:], larger=big.path)


def test_a_size_fills_a_gap_and_overrides_only_a_named_run(tmp_path):
    run = stored(tmp_path, [solutions([0])])
    run.manifest.parameters["generator"] = 5000
    sizes = model_sizes([run], ["generator=1.5B", "verifier=360m"])
    assert sizes == [{"generator": 5000, "verifier": 360_000_000}]
    assert model_sizes([run], [f"{tmp_path}/:generator=3e9"]) == [{"generator": 3 * 10**9}]
    for bad in ("7B", "generator=7", "generator=1,5B", "teacher=7B", "other:generator=7B"):
        with pytest.raises(UsageError, match="--parameters"):
            model_sizes([run], [bad])
