"""What chooses the rows, above all where there is no gold."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.core.pass_rate import STOPPED_ON
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.exports.choice import Choice
from rollout.exports.filters import Filters, Ledger
from rollout.exports.layout import has_control
from rollout.exports.options import ExportOptions
from rollout.store.schema import Record
from tests.support.exports import exported, open_run, replies, said, unjudged
from tests.support.reports import stored

REFUSAL = "I'm sorry, but I can't help with that."


def card(folder):
    return (folder / "README.md").read_text()


def voting(path, *problems, scores=False):
    """A run of the maths grader with no golds. Each problem is a list of answer groups."""

    def record(number, groups):
        samples = [
            unjudged(i, f"{number}.{i}", answer_group=group, score=i if scores else None)
            for i, group in enumerate(groups)
        ]
        return Record(Problem(f"p{number}", f"Problem {number}"), samples)

    return stored(path, [record(*each) for each in enumerate(problems)], "grader.name=math")


def test_distillation_takes_every_finished_sample_and_says_that_nothing_judged_it(tmp_path):
    samples = [
        *(unjudged(i, f"reply {i}") for i in range(12)),
        unjudged(12, REFUSAL),
        unjudged(13, "half a", finish_reason="length"),
        unjudged(14, "round and", finish_reason="loop"),
        unjudged(15, "And so it goes. " * 12),
        unjudged(16, " "),
    ]
    rows, summary = exported(open_run(tmp_path / "run", samples), tmp_path / "out", "sft")
    assert replies(rows) == [sample.text for sample in samples[:13]]
    reasons = ("cut off", "stopped in a loop", "loops", "empty or failed")
    assert +summary.solutions_dropped == dict.fromkeys(reasons, 1)
    for text in (card(tmp_path / "out"), "\n".join(summary.lines())):
        assert "unjudged samples, and may be wrong" in text


@pytest.mark.parametrize("column", ["score", "reward"])
def test_scores_give_the_best_and_pairs_by_a_margin(tmp_path, column):
    scores = {"fair": 0.5, "best": 0.9, "worst": 0.2, "good": 0.6, "unscored": None}
    samples = [unjudged(i, text, **{column: s}) for i, (text, s) in enumerate(scores.items())]
    samples.append(unjudged(5, "cut", finish_reason="length", **{column: 1.0}))
    run = open_run(tmp_path / "run", samples)

    def chosen(name, **options):
        return replies(exported(run, tmp_path / name, "sft", **options)[0])

    def pairs(name, **options):
        rows, summary = exported(run, tmp_path / name, "preference", **options)
        assert summary.solutions_read == 2 * len(rows) + summary.solutions_dropped.total()
        return list(zip(replies(rows, "chosen"), replies(rows, "rejected"), strict=True))

    assert chosen("a") == ["best"]
    assert ("verifier (model-labelled)" if column == "score" else "rewards") in card(tmp_path / "a")
    assert chosen("b", per_problem=2) == chosen("c", per_problem=0, min_score=0.6)
    assert chosen("d", per_problem=2) == ["best", "good"]
    assert pairs("e") == pairs("f", per_problem=0, margin=0.11) == [("best", "worst")]
    assert pairs("g", per_problem=0) == [("best", "worst"), ("good", "fair")]
    assert pairs("h", per_problem=0, min_score=0.7) == [("best", "worst")]


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    return open_run(tmp_path_factory.mktemp("run"), [unjudged(0, "a", score=1.0)])


@given(st.lists(st.none() | st.integers(-3, 3), max_size=9), st.integers(0, 3))
def test_no_pair_is_a_tie_or_the_wrong_way_round_or_uses_a_reply_twice(scored, scores, margin):
    options = ExportOptions("preference", "out", margin=margin)
    choice = Choice(scored, options, Filters(options, Ledger(), has_control))
    pairs = choice.pairs([unjudged(i, f"text {i}", score=s) for i, s in enumerate(scores)])
    assert all(better.score - worse.score >= max(margin, 1) for better, worse in pairs)
    assert len({sample.id for pair in pairs for sample in pair}) == 2 * len(pairs)
    known = [score for score in scores if score is not None] or [0]
    assert bool(pairs) == (max(known) - min(known) >= max(margin, 1))


def test_a_verifier_that_scored_nothing_lets_nothing_through(tmp_path):
    run = open_run(tmp_path / "run", [unjudged(0, "a")], "verifier.engine=simulated")
    with pytest.raises(UsageError, match="has no scores"):
        exported(run, tmp_path / "out", "sft")


def test_a_grader_that_decided_nothing_lets_nothing_through(tmp_path):
    samples = [said(0, "7", True, verdict="undecided", correct=None, score=0.9)]
    with pytest.raises(UsageError, match="1 solution: not graded"):
        exported(stored(tmp_path / "run", [samples]), tmp_path / "out", "sft")


def test_a_users_grader_that_gives_only_rewards_selects_by_them(tmp_path):
    samples = [unjudged(i, f"text {i}", verdict="undecided", reward=i) for i in range(2)]
    run = stored(tmp_path / "run", [samples], "grader.name=mine:rate")
    assert replies(exported(run, tmp_path / "out", "sft")[0]) == ["text 1"]


def test_what_a_judge_settled_is_model_labelled_and_is_not_preferred(tmp_path):
    samples = [said(0, "7", True), said(1, "seven", True, reward=0.9)]
    run = stored(tmp_path / "run", [samples], "judge.engine=simulated")
    rows, summary = exported(run, tmp_path / "out", "sft", per_problem=1)
    assert replies(rows) == ["7"] and "a judge (model-labelled)" in summary.chosen_by


def test_missing_golds_make_the_user_choose(tmp_path):
    run = voting(tmp_path / "run", [0, 0, 1], scores=True)
    with pytest.raises(UsageError, match=r"--select vote .*--select best .*--select all"):
        exported(run, tmp_path / "out", "sft")
    assert replies(exported(run, tmp_path / "out", "sft", select="best")[0]) == ["0.2"]


def test_only_a_clear_vote_gives_labels(tmp_path):
    run = voting(tmp_path / "run", [1, 0, 0, None], [0, 0, 1, 1], [0], [0, 0, 1, 2, 3], [None])
    rows, summary = exported(run, tmp_path / "sft", "sft", select="vote", keep=("agreement",))
    assert replies(rows) == ["0.1", "0.2"] and rows[0]["agreement"] == 0.5
    assert summary.problems_dropped == {"the vote has no winner": 3, "agreement below 0.5": 1}
    assert "(model-labelled); no gold was used" in card(tmp_path / "sft")
    rows, _ = exported(run, tmp_path / "more", "sft", select="vote", min_agreement=0.4)
    assert replies(rows) == ["0.1", "0.2", "3.0", "3.1"]
    rows, _ = exported(run, tmp_path / "unpaired", "unpaired", select="vote")
    assert [row["label"] for row in rows] == [False, True, True]
    rows, _ = exported(run, tmp_path / "pairs", "preference", select="vote")
    assert (replies(rows, "chosen"), replies(rows, "rejected")) == (["0.1"], ["0.0"])


@pytest.mark.parametrize(
    ("format", "column"),
    [("sft", "completion"), ("preference", "chosen"), ("revision", "completion")],
)
def test_a_cap_keeps_the_best_right_solution(tmp_path, format, column):
    samples = [
        said(0, "wrong", False, score=1.0, reward=1.0),
        said(1, "first", True, score=0.1, reward=0.9),
        said(2, "hurried", True, score=0.8, reward=0.5, thinking_cut=True),
        said(3, "best", True, score=0.8, reward=0.5),
    ]
    run = stored(tmp_path / "run", [samples])
    assert replies(exported(run, tmp_path / "a", format, per_problem=1)[0], column) == ["best"]
    rows, _ = exported(run, tmp_path / "b", format, per_problem=1, score="reward")
    assert replies(rows, column) == ["first"]


def test_a_loop_is_never_an_outcome_and_cut_thinking_is_counted(tmp_path):
    samples = [said(i, f"text {i}", i == 0, finish_reason="loop") for i in range(2)]
    run = stored(tmp_path / "run", [[*samples, said(2, "7", True, thinking_cut=True)]])
    assert replies(exported(run, tmp_path / "out", "unpaired")[0]) == ["7"]
    assert "thinking was closed at its budget: 1" in card(tmp_path / "out")


def test_a_run_that_stops_early_has_an_unbiased_rate_and_still_counts_as_solved(tmp_path):
    samples = [said(0, "8", False), said(1, "7", True, notes=(STOPPED_ON,))]
    run = stored(tmp_path / "run", [samples])
    assert exported(run, tmp_path / "a", "sft", keep=("pass_rate",))[0][0]["pass_rate"] == 0
    assert len(exported(run, tmp_path / "b", "verl", data_source="mine")[0]) == 1


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("unpaired", {}, "has no verdicts, and the unpaired format takes only --select right or"),
        ("preference", {}, "has no verdicts"),
        ("preference", {"select": "all"}, "takes only --select right or --select best"),
        ("verl", {}, "has no grader"),
        ("sft", {"select": "right"}, "1 solution: not graded"),
        ("sft", {"select": "vote"}, "nothing to vote on"),
        ("sft", {"select": "best"}, "has no scores; add them with: rollout score"),
        ("sft", {"min_score": 0.5}, "has no scores"),
        ("sft", {"score": "reward"}, "--score: no row .* has a reward"),
        ("sft", {"min_agreement": 0.5}, "is only for --select vote"),
        ("sft", {"public": True}, "--public: is only for hf://"),
    ],
)
def test_what_the_run_cannot_give_is_refused(tmp_path, format, options, message):
    run = open_run(tmp_path / "run", [unjudged(0, "a")])
    with pytest.raises(UsageError, match=message):
        exported(run, tmp_path / "out", format, **options)
    assert not (tmp_path / "out").exists()
