"""The report's first table and plot."""

import itertools
import math

import pytest

from rollout.analysis import tables
from rollout.analysis.plots import accuracy_plot
from rollout.core.problem import Problem
from rollout.runs.report import ReportOptions, write_report
from rollout.store.schema import Record
from tests.support.local import simulate
from tests.support.reports import report_on, solution, solutions, stored


def searched(path, n, right, *settings):
    """A beam search of 10 n tokens for each of 40 problems, which gets the first `right` right."""
    problems = [solutions([int(index >= right)] * n) for index in range(40)]
    for samples in problems:
        samples[0].selected = True
    return stored(path, problems, "strategy.name=beam", "verifier.engine=simulated", *settings)


@pytest.fixture
def report(tmp_path):
    sampled = stored(tmp_path / "sampled", [solutions([int(i >= 20)] * 16) for i in range(40)])
    beams = [searched(tmp_path / f"beam{n}", n, 18 + n // 2) for n in (16, 4, 8)]
    return report_on(*beams, searched(tmp_path / "hot", 4, 20, "generator.temperature=1"), sampled)


def test_runs_that_differ_only_in_budget_make_one_curve(report):
    plot = accuracy_plot(report, report.runs, "tokens")
    assert {line.name: len(line.marks) for line in plot.series} == {
        "beam* (simulated): as selected": 3,
        "hot (simulated): as selected": 1,
        "sampled: majority vote": 6,
    }


def test_each_run_is_paired_with_the_baseline_at_its_own_cost(report):
    baseline, *others = report.comparisons
    assert (baseline.point.n, baseline.baseline) == (16, None)
    assert [(c.point.n, c.baseline.n) for c in others] == [(4, 4), (8, 8), (16, 16), (4, 4)]
    assert [c.difference for c in others] == pytest.approx([0, 0.05, 0.15, 0])
    largest = others[2]
    assert largest.low > 0 and largest.point.low < baseline.point.high


@pytest.mark.parametrize("axis", ["tokens", "samples"])
def test_no_mark_hides_another_and_the_ticks_cover_them_all(report, axis):
    plot = accuracy_plot(report, report.runs, axis)
    marks = [mark for line in plot.series for mark in line.marks]
    assert any(mark.shift for mark in marks)
    for one, other in itertools.combinations(marks, 2):
        assert math.dist((one.x + one.shift, one.y), (other.x + other.shift, other.y)) >= 6
    assert all(plot.x_ticks[0].at <= mark.x <= plot.x_ticks[-1].at for mark in marks)
    assert all(plot.y_ticks[-1].at <= m.high <= m.low <= plot.y_ticks[0].at for m in marks)


def test_one_run_is_set_beside_one_sample(tmp_path):
    run = stored(tmp_path, [solutions([0, 0, 1, 2]), solutions([0, 0, 0, 1])])
    [table] = tables.headline(report_on(run))
    assert [(row[0], row[-1].split()[0]) for row in table.rows] == [
        ("one sample", "-"),
        ("majority vote", "+37.5"),
        ("pass@k (oracle)", "+37.5"),
    ]


def test_a_run_with_no_golds_shows_its_scores(tmp_path):
    unjudged = {"verdict": "no_gold", "correct": None}
    records = [
        Record(Problem(text, text), [solution(i, None, s, **unjudged) for i, s in enumerate(each)])
        for text, each in {"a": [0.2, 0.6], "b": [0.8, 1.0]}.items()
    ]
    run = stored(tmp_path / "run", records)
    written = write_report(ReportOptions((run.path,)))
    [table] = tables.headline(written.figures)
    assert table.rows == [["run", "2", "2.0", "0.650", "0.800"]]
    page = run.folder.read("report.html").decode()
    assert "2 scored, from 0.20 to 0.60" in page and "0 of 2 right" not in page


@pytest.mark.parametrize("scored", [True, False])
def test_a_judged_run_has_no_vote_and_selects_by_score_alone(tmp_path, scored):
    def judged(index, right, score):
        verdict = {"verdict": "correct" if right else "wrong", "correct": right}
        return solution(index, None, score if scored else None, text="Prose.", **verdict)

    problems = [[judged(0, False, 0.2), judged(1, True, 0.9)] for _ in range(2)]
    run = stored(tmp_path, problems, "grader.name=judge", "judge.engine=simulated")
    [table] = tables.headline(report_on(run))
    accuracies = {row[0]: row[3].split()[0] for row in table.rows}
    best = {"best-of-N": "100.0%"} if scored else {}
    assert accuracies == {"one sample": "50.0%", **best, "pass@k (oracle)": "100.0%"}
    assert "vote" not in run.status().accuracy


def test_an_interval_has_width_when_every_problem_is_right(tmp_path):
    one, vote, _ = report_on(stored(tmp_path, [solutions([0, 0]) for _ in range(30)])).comparisons
    assert (one.point.low, one.point.high) == (pytest.approx(0.884, abs=0.001), 1)
    assert (vote.low, vote.high) == pytest.approx((-0.116, 0.116), abs=0.001)


def test_two_curves_whose_names_differ_only_in_numbers_stay_apart(tmp_path):
    budgets = enumerate(itertools.product((0.5, 1), (4, 8)), 1)
    report = report_on(
        *(
            searched(tmp_path / f"r{i}", n, 20, f"generator.temperature={t}")
            for i, (t, n) in budgets
        )
    )
    assert [run.family for run in report.runs] == ["r1 to r2"] * 2 + ["r3 to r4"] * 2


def test_a_graded_run_beside_an_ungraded_one_says_where_its_accuracy_went(tmp_path):
    settings = ("problems.limit=2", "strategy.n=2", "verifier.engine=simulated")
    ungraded = simulate(tmp_path / "ungraded", *settings, "grader.name=none")
    for runs in ([ungraded], [ungraded, simulate(tmp_path / "graded", *settings)]):
        [table] = tables.headline(report_on(*runs))
        assert ("report on it alone" in table.note) == (len(runs) == 2)


def test_a_problem_with_no_gold_is_left_out_once_however_many_runs_have_it(tmp_path):
    (file := tmp_path / "p.jsonl").write_text('{"problem": "A", "answer": 1}\n{"problem": "B"}')
    runs = [simulate(tmp_path / seed, f"problems.path={file}", f"seed={seed}") for seed in "123"]
    [table] = tables.headline(report_on(*runs))
    assert ", 1 more not shared or without a gold" in table.note
