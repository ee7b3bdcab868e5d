"""Applying a policy."""

import json

import pytest

from rollout.errors import UsageError
from rollout.loading.load import restore
from rollout.strategies.policy import Allocation, Policy, conditions, to_yaml
from tests.support.local import SIMULATED, VARIES, prepared, rows, simulate
from tests.support.scripted import boxed, solve

MODELS = ("verifier.engine=simulated", "problems.limit=12")
SCORES = {boxed(7): 0.9, boxed(5): 0.2, "a": 0.1, "b": 0.8}


def inline(hard, probe=2):
    """Problems with a predicted pass rate of at least 0.7 get nothing beyond the probe."""
    choices = json.dumps([{"name": "best_of_n", "n": probe}, hard])
    settings = (f"strategy.probe={probe}", "strategy.edges=0.7", f"strategy.choices={choices}")
    return ("strategy.name=compute_optimal", *settings)


def test_an_easy_problem_costs_the_probe_alone():
    says = {"0": boxed(7), "1": boxed(7)}
    outcome = solve(*inline({"name": "beam"}), says=says, scores=SCORES)
    assert outcome.selected == ["0"]
    notes = [row.notes for row in outcome.rows.values()]
    assert notes == [("bin=1", "choice=best_of_n n=2", "probe")] * 2


def test_with_no_verifier_agreement_decides_and_sampling_goes_on_from_the_probe():
    says = {"0": boxed(5), "1": boxed(7), "2": boxed(7), "3": boxed(8)}
    outcome = solve(*inline({"name": "best_of_n", "n": 4}), says=says)
    assert (list(outcome.rows), outcome.selected) == (list(says), ["1"])
    assert outcome.rows["3"].notes == ("bin=2", "choice=best_of_n n=4")


def test_a_chain_revises_a_probe_sample():
    says = {"0": boxed(5), "1": boxed(5), "0.1": boxed(7)}
    outcome = solve(*inline({"name": "revision", "n": 2}), says=says, scores=SCORES)
    assert outcome.rows["0.1"].parent == (0,)
    assert outcome.ids(lambda row: row.candidate) == ["0", "0.1", "1"]
    assert outcome.selected == ["0.1"]


def test_a_search_starts_after_the_probe_whose_samples_can_still_win():
    says = {"0": boxed(7), "1": boxed(5), "2/0": "a\n\n", "3/0": "b\n\n"}
    says |= {"3.0/0": boxed(5), "3.1/0": boxed(5)}
    outcome = solve(*inline({"name": "beam", "n": 2, "width": 2}), says=says, scores=SCORES)
    assert outcome.ids(lambda row: row.candidate) == ["0", "1", "3.0", "3.1"]
    assert outcome.selected == ["0"]


@pytest.mark.parametrize("name", ["lookahead", "dvts", "adaptive"])
def test_other_strategies_follow_a_probe(tmp_path, name):
    run = simulate(tmp_path, *MODELS, *inline({"name": name, "n": 8}))
    assert sum(f"choice={name} n=8" in row["notes"] for row in rows(run)) > 8


def test_with_no_probe_it_is_the_chosen_strategy(tmp_path):
    chosen = ("strategy.name=compute_optimal", "strategy.choices=[{name: beam, n: 4}]")
    run = simulate(tmp_path / "policy", *MODELS, *chosen)
    beam = simulate(tmp_path / "beam", *MODELS, "strategy.name=beam", "strategy.n=4")
    marks = ("notes", "difficulty_bin")
    assert rows(run, (*marks, *VARIES)) == rows(beam, (*marks, *VARIES))


@pytest.fixture
def file(tmp_path):
    job = prepared(tmp_path / "unused", *SIMULATED, *MODELS)
    budgets = {8: Allocation(2, (0.7,), ({"name": "best_of_n", "n": 2}, {"name": "beam", "n": 4}))}
    policy = Policy(budgets, conditions(job.writer.manifest.fingerprint))
    (tmp_path / "policy.yaml").write_text(to_yaml(policy))
    return tmp_path / "policy.yaml"


def apply(file, *settings):
    chosen = ("strategy.name=compute_optimal", f"strategy.policy={file}")
    return simulate(file.parent / "run", *MODELS, *chosen, *settings)


def test_a_run_keeps_the_content_of_its_policy_and_not_the_path(file):
    first = apply(file)
    moved = file.rename(file.with_name("moved.yaml"))
    assert restore(first.config).strategy.strategies[1].name == "beam"
    assert apply(moved, "problems.limit=15").status().problems_done == 15
    moved.write_text(moved.read_text().replace("n: 4", "n: 8"))
    with pytest.raises(UsageError, match=r"strategy\.choices: was"):
        apply(moved)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("generator.model=other", r'(?s)fitted for other models.*generator\.model: .* "other"'),
        ("generator.temperature=1", r"generator\.temperature: was 0\.7"),
        ("verifier.simulation.noise=2", r"verifier\.simulation\.noise: was 1\.0"),
        ("verifier=null", "needs a verifier"),
        ("strategy.n=5", "has the budgets 8, but not 5"),
        ("strategy.probe=3", "set strategy.max_probe"),
        ("strategy.policy=missing.yaml", "cannot read missing.yaml"),
        ("strategy.policy=null", "`rollout sweep` fits a policy"),
    ],
)
def test_a_run_that_the_policy_does_not_suit_is_refused(file, setting, message):
    with pytest.raises(UsageError, match=message):
        apply(file, setting)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[0.7]", "[0.7, 0.2]", "a strategy for each of 3 bins"),
        ("[0.7]", "[0.2, 0.7]", "must fall"),
        ("[0.7]", "[0.7", "cannot read"),
        ("n: 4", "n: 5", r"policy\.yaml: budgets\.8\.choices: beam: n: must be a"),
        ("name: beam", "name: shepherd", 'unknown value "shepherd"'),
        ("probe: 2", "probe: two", "probe: expected a whole number"),
        ("probe: 2", "probe: 0", "probe: must be from 1"),
        ("fitted_for:", "other:", "is not a policy"),
    ],
)
def test_a_badly_edited_policy_is_refused(file, old, new, message):
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(UsageError, match=message):
        apply(file)
