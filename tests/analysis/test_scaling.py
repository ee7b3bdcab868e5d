import itertools
import math
import random
from statistics import fmean

import pytest
from pytest import approx

from rollout.analysis.scaling import ORACLES
from rollout.core import selection
from rollout.errors import UsageError
from tests.support.local import simulate
from tests.support.reports import points, report_on, solution, solutions, stored

VERIFIER = ("verifier.engine=simulated", "verifier.simulation.noise=3")
IN_STATUS = {"majority": "vote", "best_of_n": "top_score", "weighted": "weighted_vote"}
REVISION = ("strategy.name=revision", "strategy.chains=2", "strategy.length=4")


@pytest.mark.parametrize(
    ("settings", "budgets"),
    [
        (["strategy.n=6"], [1, 2, 4, 6]),
        (["strategy.n=4", "strategy.select=best"], [1, 2, 4]),
        ([*REVISION], [1, 2, 4, 8]),
        (["strategy.name=dvts", "strategy.n=9", "strategy.width=3"], [3, 6, 9]),
        (["strategy.name=beam"], [8]),
        (["strategy.name=lookahead", "strategy.n=4"], [4]),
        (["strategy.name=adaptive", "strategy.n=12"], [12]),
        (["strategy.name=self_refine", "strategy.n=2", "strategy.rounds=1"], [2]),
    ],
)
def test_the_full_budget_is_what_status_says(tmp_path, settings, budgets):
    hard = ("problems.limit=20", "generator.simulation.step_error=0.45")
    run = simulate(tmp_path, *hard, *VERIFIER, *settings)
    report, status = report_on(run), run.status()
    assert sorted({point.n for point in report.curves}) == budgets
    full = {method: point for (method, n), point in points(report).items() if n == budgets[-1]}
    for method, name in IN_STATUS.items():
        assert full[method].accuracy == status.accuracy[name]
    [oracle] = full.keys() & ORACLES
    assert (oracle == "pass") == ("adaptive" in full) == (status.strategy == "best_of_n")
    assert full[oracle].accuracy == status.accuracy["any_correct"]
    own = full[report.runs[0].method]
    assert own.accuracy == status.accuracy["selected"]
    assert own.tokens == approx(status.generated_tokens / 20)
    assert own.verifier_tokens == approx(status.verifier_tokens / 20)
    assert own.prompt_tokens == approx((status.prompt_tokens - status.cached_tokens) / 20)
    assert all(point.simulated for point in report.curves)


def test_a_smaller_n_is_the_mean_over_every_way_to_draw_it(tmp_path):
    rng = random.Random(1)
    pools = [(rng.choices([None, 0, 1, 2], k=5), [rng.random() for _ in "12345"]) for _ in range(9)]
    curve = points(report_on(stored(tmp_path, [solutions(*pool) for pool in pools]), budgets=[3]))
    rules = {"majority": "vote", "best_of_n": "best_score", "weighted": "weighted_vote"}
    for n in (1, 2, 3, 4):
        draws = [
            solutions(*zip(*drawn, strict=True))
            for pool in pools
            for drawn in itertools.permutations(zip(*pool, strict=True), n)
        ]
        assert curve["pass", n].accuracy == approx(fmean(any(s.correct for s in d) for d in draws))
        for method, rule in rules.items():
            winners = map(getattr(selection, rule), draws)
            exact = fmean(bool(winner and winner.correct) for winner in winners)
            assert curve[method, n].accuracy == approx(exact, abs=0.006)
            assert curve[method, n].tokens == approx(10 * n)
            assert curve[method, n].verifier_tokens == approx(0 if method == "majority" else 30 * n)


def test_the_grid_has_the_usual_budgets_and_refuses_one_that_no_run_has(tmp_path):
    run = stored(tmp_path, [solutions([0] * 101)])
    budgets = [point.n for point in report_on(run, budgets=[7]).curve(run.path, "pass")]
    assert budgets == [1, 2, 4, 7, 8, 10, 16, 32, 40, 64, 100, 101]
    with pytest.raises(UsageError, match="n=102"):
        report_on(run, budgets=[102])


def test_stopping_pays_for_unanswered_samples_and_they_do_not_vote(tmp_path):
    curve = points(report_on(stored(tmp_path, [solutions([0] * 20 + [None] * 20)])))
    stopped = curve["adaptive_beta", 40]
    assert stopped.accuracy == 1
    # The Beta rule needs four votes, and the fourth of 20 among 40 comes at 4 x 41 / 21.
    assert stopped.samples == approx(4 * 41 / 21, abs=0.15)
    assert stopped.tokens == approx(10 * stopped.samples)


def test_a_rule_that_never_stops_is_the_vote_with_its_ties(tmp_path):
    curve = points(report_on(stored(tmp_path, [solutions([0, 1, 2, 3])])))
    assert curve["adaptive_beta", 4].accuracy == curve["majority", 4].accuracy == 1
    assert (
        curve["adaptive_beta", 2].accuracy
        == curve["majority", 2].accuracy
        == approx(0.25, abs=0.02)
    )


def test_a_chain_is_cut_at_its_end_and_never_shuffled(tmp_path):
    def attempt(chain, turn):
        position = (chain, turn) if turn else (chain,)
        parent = {0: None, 1: (chain,)}.get(turn, (chain, turn - 1))
        fields = {"origin": "revision" if turn else "sample", "generated_tokens": 10 + turn}
        return solution(position, 0 if turn >= 2 else 1, turn / 4, parent=parent, **fields)

    samples = [attempt(chain, turn) for chain in range(2) for turn in range(4)]
    report = report_on(stored(tmp_path, [samples], *REVISION))
    assert [p.accuracy for p in report.curve(str(tmp_path), "any_correct")] == [0, 0, 1, 1]
    assert [(p.chains, p.n, p.accuracy, p.tokens) for p in report.ratios] == [
        (1, 1, 0, 10),
        (1, 2, 0, 21),
        (2, 2, 0, 20),
        (1, 4, 1, 46),
        (2, 4, 0, 42),
        (2, 8, 1, 92),
    ]
    revisions = report.runs[0].revisions
    assert (revisions.wrong_to_right.count, revisions.wrong_to_right.of) == (2, 4)
    assert (revisions.right_to_wrong.count, revisions.right_to_wrong.of) == (0, 2)


def test_a_subtree_is_taken_whole_with_the_cost_of_its_pruned_steps(tmp_path):
    steps = [solution(i, None, kind="step", candidate=False) for i in range(4)]
    leaves = [solution((0, 0), 0), solution((0, 1), 0), solution((3, 1), 1)]
    samples = selection.in_order(steps + leaves)
    run = stored(tmp_path, [samples], "strategy.name=dvts", "strategy.n=4", "strategy.width=2")
    half = points(report_on(run))["majority", 2]
    assert (half.accuracy, half.tokens, half.samples) == (0.5, 35, 1.5)


def test_a_search_that_found_nothing_is_wrong_and_still_costs(tmp_path):
    nothing = [solution(0, None, kind="step", candidate=False)]
    found = [solution(0, 0, selected=True), solution(1, 1)]
    report = report_on(stored(tmp_path, [found, nothing], "strategy.name=tree_of_thoughts"))
    assert {(point.accuracy, point.tokens) for point in report.curves} == {(0.5, 15)}


def test_labelled_solutions_do_not_pay_for_their_rollouts(tmp_path):
    settings = ("problems.limit=5", "strategy.n=2")
    labelled = simulate(tmp_path / "a", *settings, "strategy.name=shepherd", "strategy.rollouts=2")
    report = report_on(labelled, simulate(tmp_path / "b", *settings))
    ours, plain = points(report, 0)["pass", 2], points(report, 1)["pass", 2]
    assert (ours.accuracy, ours.tokens) == (plain.accuracy, plain.tokens)
    assert labelled.status().generated_tokens > 5 * ours.tokens


def test_supplied_solutions_are_not_taken_as_independent(tmp_path):
    samples = [solution(i, 0, origin="supplied") for i in range(4)]
    report = report_on(stored(tmp_path, [samples], "strategy.name=shepherd"))
    assert {(point.n, point.tokens) for point in report.curves} == {(4, None)}


def test_a_timeout_counts_against_accuracy_and_no_gold_is_outside_it(tmp_path):
    timeout = [solution(0, 0, 0.9, verdict="timeout", correct=None)]
    ungraded = [solution(0, 0, 0.9, verdict="no_gold", correct=None)]
    report = report_on(stored(tmp_path, [solutions([0], [0.5]), timeout, ungraded]))
    assert {(point.accuracy, point.problems) for point in report.curves} == {(0.5, 2)}
    [run] = report.runs
    assert (run.problems_without_gold, run.grader_timeouts, run.verifier.samples) == (1, 1, 1)


def test_an_undecided_output_counts_against_accuracy_and_its_share_is_shown(tmp_path):
    undecided = [solution(0, 0, 0.9, verdict="undecided", correct=None)]
    report = report_on(stored(tmp_path, [solutions([0], [0.5]), undecided]))
    assert {(point.accuracy, point.problems) for point in report.curves} == {(0.5, 2)}
    [run] = report.runs
    assert (run.problems_without_gold, run.undecided_rate, run.verifier.samples) == (0, 0.5, 1)


def test_flops_count_a_cached_prompt_once_and_the_verifier_only_where_it_is_used(tmp_path):
    cached = [5, 96, 96, 96]
    samples = [
        solution(i, 0, 0.5, prompt_tokens=100, cached_tokens=c) for i, c in enumerate(cached)
    ]
    run = stored(tmp_path, [samples])
    curve = points(report_on(run, parameters=["generator=1B", "verifier=7e9"]))
    assert curve["majority", 1].flops == approx(2e9 * (95 + 10))
    assert curve["weighted", 2].flops == approx(2e9 * (99 + 20) + 14e9 * 60)
    curve = points(report_on(run, parameters=["generator=1B"]))
    assert math.isfinite(curve["majority", 2].flops) and curve["weighted", 2].flops is None
    assert {point.flops for point in report_on(run).curves} == {None}


def test_a_subset_pays_the_verifier_for_what_other_samples_had_paid(tmp_path):
    # The problem is 20 tokens long, and the three different solutions 10, 30 and 50.
    lengths = {0.1: 10, 0.2: 30, 0.3: 50}
    paid = [(0.1, 30, 0), (0.1, 0, 0), (0.2, 30, 20), (0.1, 0, 0), (0.3, 50, 20), (0.2, 0, 0)]
    samples = [
        solution(i, 0, score, verifier_tokens=computed, verifier_cached_tokens=cached)
        for i, (score, computed, cached) in enumerate(paid)
    ]
    curve = points(report_on(stored(tmp_path, [samples, samples])))
    for n in (1, 2, 4, 6):
        subsets = itertools.combinations([sample.score for sample in samples], n)
        exact = fmean(20 + sum(map(lengths.get, set(subset))) for subset in subsets)
        assert curve["weighted", n].verifier_tokens == approx(exact)


def test_a_chain_pays_once_for_an_attempt_that_it_repeats(tmp_path):
    samples = [
        solution((chain, turn), 0, 0.5, verifier_tokens=0 if chain or turn else 30)
        for chain, turn in itertools.product(range(2), range(4))
    ]
    report = report_on(stored(tmp_path, [samples], *REVISION))
    assert {point.verifier_tokens for point in report.ratios} == {30}


def test_samples_drawn_after_a_stop_are_charged(tmp_path):
    settings = ("problems.limit=5", "strategy.name=adaptive", "strategy.n=8", "strategy.wave=8")
    run = simulate(tmp_path, *settings)
    assert not all(run.table()["candidate"].to_pylist())
    assert {point.samples for point in report_on(run).curves} == {8}
