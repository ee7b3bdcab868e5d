"""Beam search, lookahead and DVTS."""

import math
import statistics

from tests.support.local import simulate
from tests.support.scripted import boxed, solve


def tree(steps):
    """Replies and scores, from each place's step and its score. A box ends the solution."""
    says = {
        f"{place}/0": text if "boxed" in text else f"{text}\n\n"
        for place, (text, _) in steps.items()
    }
    return {"says": says, "scores": dict(steps.values())}


def test_beam_keeps_the_best_and_shrinks_as_solutions_finish():
    steps = {
        "0": ("a", 0.2),
        "1": ("b", 0.9),
        "2": ("c", 0.1),
        "3": ("d", 0.8),
        "1.0": (boxed(5), 0.3),
        "1.1": ("e", 0.4),
        "3.0": ("f", 0.7),
        "3.1": ("g", 0.2),
        "3.0.0": (boxed(7), 0.9),
        "3.0.1": (boxed(6), 0.1),
        "1.1.0": (boxed(8), 0.5),
    }
    outcome = solve("strategy.name=beam", "strategy.n=4", "strategy.width=2", **tree(steps))
    assert set(outcome.rows) == set(steps)
    assert outcome.ids(lambda row: row.pruned) == ["0", "2", "3.1"]
    assert outcome.ids(lambda row: row.candidate) == ["1.0", "1.1.0", "3.0.0", "3.0.1"]
    assert outcome.selected == ["3.0.0"]
    best = outcome.rows["3.0.0"]
    assert (best.parent, best.steps) == ((3, 0), ("d", "f", boxed(7)))
    assert best.step_scores == (0.8, 0.7, 0.9)
    assert sum(row.verifier_tokens for row in outcome.rows.values()) == len(steps)


def test_the_last_round_runs_to_the_end_and_says_so():
    script = tree({"0": ("a", 0.2), "1": ("b", 0.9), "1.0": (boxed(1), 0.1), "1.1": (boxed(7), 1)})
    script["says"]["1.1/0"] = f"a\n\n{boxed(7)}"
    settings = ("strategy.n=2", "strategy.width=2", "strategy.depth=2")
    outcome = solve("strategy.name=beam", *settings, **script)
    assert outcome.requests["1.1/0"].sampling.stop == ()
    assert outcome.ids(lambda row: "depth_limit" in row.notes) == ["1.1"]


def test_advantage_prefers_the_step_that_made_progress():
    steps = {
        "0": ("a", 0.9),
        "1": ("b", 0.2),
        "2": ("c", 0.1),
        "3": ("d", 0.1),
        "0.0": ("e", 0.6),
        "0.1": ("f", 0.55),
        "1.0": ("g", 0.5),
        "1.1": ("h", 0.1),
        **{f"{place}.{i}": (boxed(7), 1) for place in ("0.0", "0.1", "1.0") for i in (0, 1)},
    }
    settings = ("strategy.name=beam", "strategy.n=4", "strategy.width=2")
    plain = solve(*settings, **tree(steps))
    assert plain.ids(lambda row: row.pruned) == ["1.0", "1.1", "2", "3"]
    ranked = solve(*settings, "strategy.advantage_weight=0.5", **tree(steps))
    assert ranked.ids(lambda row: row.pruned) == ["0.1", "1.1", "2", "3"]
    assert math.isclose(ranked.rows["1.0"].rank_score, 0.5 + 0.5 * (0.8**4 - 0.5**4))


def test_lookahead_ranks_by_the_extension_and_then_drops_it():
    steps = {
        "0": ("a", 0.9),
        "0.-1": ("bad", 0.1),
        "1": ("b", 0.2),
        "1.-1": (boxed(9), 0.8),
        "1.0": (boxed(7), 0.6),
        "1.1": (boxed(5), 0.3),
    }
    outcome = solve("strategy.name=lookahead", "strategy.n=2", "strategy.width=2", **tree(steps))
    assert (outcome.rows["1"].score, outcome.rows["1"].rank_score) == (0.2, 0.8)
    assert outcome.requests["1.-1/0"].sampling.temperature == 0
    assert outcome.requests["1.0/0"].prefix.text == "b\n\n"
    assert outcome.ids(lambda row: row.kind == "auxiliary") == ["0.-1", "1.-1"]
    assert outcome.rows["1.-1"].generated_tokens == 1
    assert outcome.selected == ["1.0"]


def test_a_candidate_whose_extension_has_no_score_ranks_last_and_stores_no_rank():
    steps = {
        "0": ("a", 0.9),
        "0.-1": ("unscored", None),
        "1": ("b", 0.2),
        "1.-1": ("hopeless", 0.0),
        "1.0": (boxed(7), 0.6),
        "1.1": (boxed(5), 0.3),
    }
    outcome = solve("strategy.name=lookahead", "strategy.n=2", "strategy.width=2", **tree(steps))
    assert outcome.ids(lambda row: row.pruned) == ["0"]
    assert [outcome.rows[place].rank_score for place in "01"] == [None, 0.0]


def test_a_parent_without_a_score_gives_its_children_no_advantage():
    class OnlyOnceUnscored(dict):
        def __getitem__(self, step):
            return self.pop(step, 0.5) if step == "a" else super().__getitem__(step)

    steps = {"0": ("a", None), "0.0": ("b", 0.4), "0.0.0": (boxed(7), 1)}
    script = tree(steps)
    settings = ("strategy.n=1", "strategy.width=1", "strategy.advantage_weight=0.5")
    scores = OnlyOnceUnscored(script["scores"])
    outcome = solve("strategy.name=beam", *settings, says=script["says"], scores=scores)
    assert [outcome.rows[place].rank_score for place in ("0", "0.0")] == [None, 0.4]


def test_dvts_subtrees_never_compete():
    steps = {
        "0": ("a", 0.8),
        "1": ("b", 0.9),
        "2": ("c", 0.2),
        "3": (boxed(4), 0.1),
        "1.0": (boxed(7), 0.5),
        "1.1": ("d", 0.4),
        "2.0": (boxed(5), 0.3),
        "2.1": (boxed(5), 0.3),
    }
    outcome = solve("strategy.name=dvts", "strategy.n=4", "strategy.width=2", **tree(steps))
    assert outcome.ids(lambda row: row.candidate) == ["1.0", "2.0", "2.1"]
    assert outcome.ids(lambda row: row.pruned) == ["0", "1.1", "3"]
    assert outcome.selected == ["2.0"]


def test_beam_beats_best_of_n_at_equal_tokens_on_long_problems(tmp_path):
    settings = (
        *("problems.limit=100", "problems.min_operations=12", "problems.max_operations=12"),
        *("generator.simulation.step_error=0.2", "verifier.engine=simulated", "strategy.n=8"),
    )
    right, tokens = {}, {}
    for name in ("beam", "best_of_n"):
        run = simulate(tmp_path / name, f"strategy.name={name}", *settings)
        chosen = (row for row in run.table().to_pylist() if row["selected"])
        right[name] = {row["problem_id"]: row["correct"] for row in chosen}
        tokens[name] = run.status().generated_tokens
    gains = [right["beam"][key] - right["best_of_n"][key] for key in right["beam"]]
    margin = 1.96 * statistics.stdev(gains) / math.sqrt(len(gains))
    print({name: statistics.mean(r.values()) for name, r in right.items()}, margin, tokens)
    assert tokens["beam"] <= tokens["best_of_n"]
    assert statistics.mean(gains) > margin


def test_a_step_that_only_had_its_turn_left_to_end_is_one_solution():
    script = tree({"0": ("a", 0.2), "1": ("It is 7.", 0.9)})
    script["says"] |= {"1.0/0": "", "1.1/0": "\n"}
    outcome = solve("strategy.name=beam", "strategy.n=2", "strategy.width=2", **script)
    assert outcome.ids(lambda row: row.kind == "solution") == outcome.selected == ["1.0"]
    assert outcome.rows["1.0"].prompt_tokens == 20


def test_an_extension_too_long_to_score_ranks_last():
    steps = {"0": ("a", 0.9), "0.-1": ("long", None), "1": ("b", 0.2), "1.-1": ("c", 0.1)}
    steps |= {"1.0": (boxed(7), 0.6), "1.1": (boxed(5), 0.3)}
    outcome = solve("strategy.name=lookahead", "strategy.n=2", "strategy.width=2", **tree(steps))
    assert outcome.ids(lambda row: row.pruned) == ["0"]


def test_a_limit_on_the_count_of_steps_is_reported_as_a_depth_limit(tmp_path):
    long = ("problems.limit=2", "problems.min_operations=8", "problems.max_operations=8")
    run = simulate(
        tmp_path, *long, "strategy.name=beam", "verifier.engine=simulated", "steps.max_count=3"
    )
    assert run.status().depth_limited == 16
