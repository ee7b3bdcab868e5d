import asyncio
import json
import math
import statistics
from dataclasses import replace

import pytest

from rollout.core.generation import Completion
from rollout.core.problem import Solution
from rollout.engines.simulated import STEP_RESULT
from rollout.problems import arithmetic
from rollout.strategies.prefixes import waves
from tests.support.local import run_locally, simulate
from tests.support.scripted import PROBLEM, boxed, cut_off, solve

SHEPHERD = ("strategy.name=shepherd", "strategy.n=1", "strategy.rollouts=2")
RIGHT, WRONG = boxed(7), boxed(9)


def rollouts(place, *replies):
    return {f"{place}.{index}": reply for index, reply in enumerate(replies)}


def operations(count):
    return (f"problems.min_operations={count}", f"problems.max_operations={count}")


def first_error(row):
    truth = arithmetic.parse(row["problem"]).values
    results = map(int, STEP_RESULT.findall(row["text"]))
    return next(
        (i for i, pair in enumerate(zip(results, truth, strict=True)) if len({*pair}) > 1), None
    )


def test_counts_and_labels_with_cut_off_completions():
    says = {"0": f"a\n\nb\n\nc\n\nd\n\n{WRONG}"}
    says |= rollouts("0.1", RIGHT, WRONG) | rollouts("0.2", RIGHT, cut_off("so"))
    says |= rollouts("0.3", WRONG, cut_off(RIGHT + " but")) | rollouts("0.4", WRONG, "I give up")
    outcome = solve(*SHEPHERD, says=says)
    [row] = outcome.rows.values()
    assert outcome.requests["0.2.1"].prefix.text == "a\n\nb\n\n"
    assert (row.step_successes, row.step_rollouts) == ([1, 1, 0, 0, 0], [2, 2, 2, 2, 1])
    assert row.step_truncated == [0, 1, 1, 0, 0]
    assert row.step_labels == [True, True, None, False, False]
    assert row.step_values == [0.5, None, None, 0.0, 0.0]
    assert (row.length_tokens, row.generated_tokens, row.prompt_tokens) == (5, 5 + 11, 90)


def test_a_grader_timeout_never_becomes_a_label():
    says = {"0": f"a\n\n{WRONG}"} | rollouts("0.1", WRONG, boxed("7^{7^{7^{7^{7}}}}"))
    [row] = solve(*SHEPHERD, "grader.cpu_seconds=0.5", says=says).rows.values()
    assert (row.step_ungraded, row.step_labels) == ([1, 0], [None, False])


def test_a_cut_off_solution_has_no_label_on_its_last_step():
    says = {"0": cut_off("a\n\nb")} | rollouts("0.1", RIGHT, RIGHT)
    assert solve(*SHEPHERD, says=says).rows["0"].step_labels == [True, None]


def test_a_problem_with_no_gold_fails_and_gets_no_labels():
    says = {"0": f"a\n\n{WRONG}"} | rollouts("0.1", RIGHT, RIGHT)
    assert (
        "no gold" in solve(*SHEPHERD, says=says, problem=replace(PROBLEM, gold=None)).result.message
    )


def test_supplied_solutions_keep_their_steps_and_share_a_prefix():
    first, second = ("a\n\nstill a", "b", RIGHT), ("a\n\nstill a", WRONG)
    solutions = tuple(Solution("\n\n".join(steps), steps) for steps in (first, second))
    says = rollouts("0.1", RIGHT, WRONG) | rollouts("0.2", RIGHT, RIGHT)
    outcome = solve(*SHEPHERD, says=says, problem=replace(PROBLEM, solutions=solutions))
    assert outcome.requests["0.1.0"].prefix.text == "a\n\nstill a\n\n"
    assert [row.steps for row in outcome.rows.values()] == [first, second]
    assert [row.step_values for row in outcome.rows.values()] == [[0.5, 1, 1], [0.5, 0]]
    assert [row.generated_tokens for row in outcome.rows.values()] == [4, 0]


def test_hard_labels_stop_at_the_first_success_and_give_no_soft_value():
    says = {"0": f"a\n\nb\n\n{WRONG}"} | rollouts("0.1", RIGHT) | rollouts("0.2", WRONG, WRONG)
    [row] = solve(*SHEPHERD, "strategy.labels=hard", says=says).rows.values()
    assert (row.step_rollouts, row.step_labels) == ([1, 2, 1], [True, False, False])
    assert row.step_values is None


def test_binary_search_tells_inferred_labels_from_measured_ones():
    says = {"0": "\n\n".join([*"abcdefg", WRONG])}
    says |= (
        rollouts("0.4", WRONG, WRONG)
        | rollouts("0.2", RIGHT, WRONG)
        | rollouts("0.3", WRONG, WRONG)
    )
    [row] = solve(*SHEPHERD, "strategy.search=binary", says=says).rows.values()
    assert row.step_labels == [True, True] + [False] * 6
    assert row.step_inferred == [True, False, False, False, True, True, True, False]
    assert row.step_rollouts == [None, 2, 2, 2, None, None, None, 1]


@pytest.mark.parametrize("rollouts", range(1, 40))
def test_the_waves_of_a_search_hold_every_rollout_once(rollouts):
    sizes = [len(wave) for wave in waves(rollouts, hard=True, searched=True)]
    assert [i for wave in waves(rollouts, True, True) for i in wave] == list(range(rollouts))
    assert sizes == sorted(sizes) and sizes[0] <= 2 and len(sizes) <= rollouts.bit_length()


def test_a_hard_search_ends_its_waves_at_a_success():
    says = {"0": f"a\n\nb\n\nc\n\n{WRONG}"}
    says |= rollouts("0.2", WRONG, WRONG, RIGHT) | rollouts("0.3", *[WRONG] * 8)
    search = ("strategy.search=binary", "strategy.labels=hard", "strategy.rollouts=8")
    [row] = solve(*SHEPHERD, *search, says=says).rows.values()
    assert (row.step_rollouts, row.step_labels) == ([None, 3, 8, 1], [True, True, False, False])


def test_a_search_moves_on_at_a_success_and_still_counts_the_slow_rollout():
    moved_on = asyncio.Event()

    async def slow(request):
        await moved_on.wait()
        return RIGHT

    def next_probe(request):
        moved_on.set()
        return WRONG

    says = {"0": f"a\n\nb\n\nc\n\n{WRONG}"}
    says |= rollouts("0.2", slow, RIGHT) | rollouts("0.3", next_probe, WRONG)
    [row] = solve(*SHEPHERD, "strategy.search=binary", says=says).rows.values()
    assert row.step_values == [None, 1, 0, 0]


def test_binary_search_infers_nothing_from_an_undecided_probe():
    says = {"0": f"a\n\nb\n\nc\n\n{WRONG}"} | rollouts("0.2", WRONG, cut_off("so"))
    [row] = solve(*SHEPHERD, "strategy.search=binary", says=says).rows.values()
    assert row.step_labels == [None, None, None, False]


def test_omega_searches_a_wrong_rollout_from_a_promising_prefix():
    says = {"0": RIGHT, "1": f"a\n\nb\n\n{WRONG}"}
    says |= rollouts("1.1", RIGHT, f"x\n\n{WRONG}") | rollouts("1.2", WRONG, WRONG)
    says |= rollouts("1.1.1.2", RIGHT, RIGHT)
    outcome = solve(*SHEPHERD, "strategy.n=2", "strategy.search=omega", says=says)
    assert set(outcome.requests) == set(says)
    reused = outcome.rows["1.1.1"]
    assert (reused.origin, reused.candidate, reused.steps) == ("rollout", False, ("a", "x", WRONG))
    assert reused.step_values == [0.5, 1.0, 0.0]
    assert sum(row.prompt_tokens for row in outcome.rows.values()) == 10 * len(says)


def test_uniform_problems_can_be_skipped():
    says = {"0": f"a\n\n{RIGHT}", "1": f"b\n\n{RIGHT}"}
    outcome = solve(*SHEPHERD, "strategy.n=2", "strategy.skip_uniform=true", says=says)
    assert [(row.notes, row.step_labels) for row in outcome.rows.values()] == [
        (("skipped_uniform",), None)
    ] * 2


def test_a_prover_gives_advantages():
    says = {"0": f"a\n\nb\n\n{WRONG}"} | rollouts("0.0", RIGHT, WRONG)
    says |= rollouts("0.1", RIGHT, RIGHT) | rollouts("0.2", WRONG, WRONG)
    outcome = solve(*SHEPHERD, "completer.model=prover", "completer.temperature=0.3", says=says)
    assert outcome.rows["0"].step_advantages == [0.5, -1, 0]
    assert [outcome.requests[i].sampling.temperature for i in ("0", "0.1.0")] == [0.7, 0.3]
    best_of_2 = solve(*SHEPHERD, "strategy.advantages=true", "strategy.prover_k=2", says=says)
    assert best_of_2.rows["0"].step_advantages == [0, -1, 0]


def test_soft_labels_converge_to_the_true_values(tmp_path):
    errors = {}
    for count in (4, 32, 256):
        settings = ("problems.limit=12", "strategy.n=2", f"strategy.rollouts={count}")
        run = simulate(tmp_path / str(count), "strategy.name=shepherd", *settings, *operations(4))
        gaps = []
        for row in run.table().to_pylist():
            wrong_from = first_error(row)
            for step, value in enumerate(row["step_values"]):
                if wrong_from is not None and step >= wrong_from:
                    assert value == 0
                elif step < 3:
                    gaps.append(value - 0.8 ** (3 - step))
        errors[count] = math.sqrt(statistics.mean(gap**2 for gap in gaps))
        assert errors[count] < 1.3 * 0.5 / math.sqrt(count)  # A share's deviation is at most 0.5.
    print(errors)
    assert errors[256] < errors[32] < errors[4]


@pytest.mark.slow
def test_binary_search_finds_the_first_error_with_a_third_of_the_tokens(tmp_path):
    model = ("generator.engine=simulated", "generator.simulation.step_error=0.05")
    sampled = simulate(
        tmp_path / "all", *model, *operations(16), "problems.limit=500", "strategy.n=1"
    )
    wrong = [row for row in sampled.table().to_pylist() if not row["correct"]]
    lines = [json.dumps({key: row[key] for key in ("problem", "gold", "text")}) for row in wrong]
    (tmp_path / "wrong.jsonl").write_text("\n".join(lines))
    supplied = (f"problems.path={tmp_path / 'wrong.jsonl'}", "problems.solutions_column=text")
    tokens = {}
    for search, labels in (("all", "soft"), ("binary", "soft"), ("binary", "hard")):
        strategy = (
            "strategy.name=shepherd",
            f"strategy.search={search}",
            f"strategy.labels={labels}",
        )
        run = run_locally(tmp_path / (search + labels), *model, *supplied, *strategy)
        tokens[search, labels] = run.status().generated_tokens
        rows = run.table().to_pylist()
        found = statistics.mean(row["step_labels"].index(False) == first_error(row) for row in rows)
        print(search, labels, len(rows), found, tokens["all", "soft"] / tokens[search, labels])
        assert len(rows) == len(wrong) > 200
        if search == "binary":
            assert found >= 0.95
            assert tokens["all", "soft"] >= 3 * tokens[search, labels]


def test_a_completer_that_opens_its_reasoning_is_graded_on_a_supplied_response():
    problem = replace(PROBLEM, solutions=(Solution(f"a\n\n{RIGHT}"),))
    reply = Completion(RIGHT, "stop", 1, 1, opened=True)
    outcome = solve(*SHEPHERD, says=rollouts("0.1", reply, reply), problem=problem)
    assert outcome.rows["0"].step_values == [1, 1]


def test_omega_labels_a_lone_solution():
    says = {"0": f"a\n\n{WRONG}"} | rollouts("0.1", RIGHT, RIGHT)
    assert solve(*SHEPHERD, "strategy.search=omega", says=says).rows["0"].step_labels == [
        True,
        False,
    ]
