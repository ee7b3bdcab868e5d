import itertools
import json
import statistics

from rollout.problems import arithmetic
from tests.support.local import rows, simulate


def test_built_in_problems_parse_back_to_their_gold():
    for problem in itertools.islice(arithmetic.generate(3, 1, 30), 500):
        calculation = arithmetic.parse(f"Solve this. {problem.text} Be brief.")
        assert str(calculation.values[-1]) == problem.gold
        assert len(calculation.operations) == json.loads(problem.row)["operations"]
        assert min(calculation.values) > 0


def test_accuracy_follows_the_stated_error_and_wrong_answers_sometimes_agree(tmp_path):
    run = simulate(tmp_path, "problems.min_operations=3", "problems.limit=200")
    assert abs(run.status().accuracy["one_sample"] - 0.8**3) < 0.04
    wrong = [(row["problem_id"], row["answer"]) for row in rows(run) if not row["correct"]]
    assert 0.5 < len(set(wrong)) / len(wrong) < 0.97
    assert run.status().simulated


def test_a_sample_is_the_same_whatever_n_is_and_differs_by_seed(tmp_path):
    def texts(name, *settings):
        run = simulate(tmp_path / name, "problems.limit=5", *settings)
        return [(row["text"], row["request_key"]) for row in rows(run) if row["sample_id"] < "2"]

    assert texts("a", "strategy.n=2") == texts("b", "strategy.n=8") != texts("c", "seed=1")


def test_the_verifier_separates_right_from_wrong_by_its_noise(tmp_path):
    scored = rows(simulate(tmp_path, "verifier.engine=simulated", "verifier.simulation.noise=0"))
    assert {(row["correct"], round(row["score"], 2)) for row in scored} == {
        (True, 0.88),
        (False, 0.12),
    }
    noisy = rows(simulate(tmp_path / "noisy", "verifier.engine=simulated"))
    assert 0.05 < statistics.stdev(row["score"] for row in noisy if row["correct"]) < 0.2
