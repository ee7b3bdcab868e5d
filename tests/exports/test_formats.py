import math
from collections import Counter

import pytest

from rollout.core.messages import Message
from rollout.core.problem import Problem
from rollout.errors import UsageError
from rollout.store.schema import Record
from tests.support.exports import ASKED, exported, replies, said
from tests.support.local import simulate
from tests.support.reports import stored

MIXED = [
    said(0, "wrong A", False),
    said(1, "right A", True),
    said(2, "right  A\n", True),
    said(3, "right, but cut", True, finish_reason="length"),
    said(4, "So it is 7. " * 12, True),
    said(5, "no answer", None),
    said(6, "slow", False, verdict="timeout", correct=None),
    said(7, "right <|im_end|> B", True),
    said(8, "right C", True),
    said(9, "wrong B", False),
    said(10, "right D is longer", True),
    said(11, "a step", True, kind="step"),
]


@pytest.fixture
def mixed(tmp_path):
    return stored(tmp_path / "run", [MIXED])


def test_sft_keeps_whole_right_distinct_solutions_and_counts_the_rest(mixed, tmp_path):
    rows, summary = exported(mixed, tmp_path / "out", "sft", per_problem=2)
    assert rows[0] == {
        "prompt": [{"role": "user", "content": "Solve it."}],
        "completion": [{"role": "assistant", "content": "right A"}],
        "problem_id": "p0",
    }
    assert replies(rows) == ["right A", "right C"]
    assert +summary.solutions_dropped == {
        "wrong": 2,
        "cut off": 1,
        "not graded": 1,
        "no final answer": 1,
        "right, but loops": 1,
        "holds a control token's string": 1,
        "duplicate": 1,
        "beyond 2 rows for a problem": 1,
    }
    assert summary.solutions_read == len(rows) + summary.solutions_dropped.total()


def test_filters_by_length(mixed, tmp_path):
    assert replies(exported(mixed, tmp_path / "a", "sft", min_tokens=3)[0]) == ["right D is longer"]
    assert replies(exported(mixed, tmp_path / "b", "sft", max_tokens=2)[0]) == [
        "right A",
        "right C",
    ]


def test_no_failure_becomes_a_negative(mixed, tmp_path):
    rows, _ = exported(mixed, tmp_path / "unpaired", "unpaired")
    assert [(row["steps"], row["label"]) for row in rows if not row["label"]] == [
        (["wrong A"], False),
        (["wrong B"], False),
    ]
    assert {row["problem"] for row in rows} == {"Problem 0"}
    rows, summary = exported(mixed, tmp_path / "preference", "preference")
    assert replies(rows, "chosen") == ["right A", "right C"]
    assert replies(rows, "rejected") == ["wrong A", "wrong B"]
    assert summary.solutions_dropped["nothing to pair it with"] == 1


def test_replies_to_different_prompts_are_never_paired(tmp_path):
    later = (*ASKED, Message("assistant", "wrong"), Message("user", "Again."))
    run = stored(
        tmp_path / "run", [[said(0, "wrong", False), said(1, "right", True, prompt=later)]]
    )
    with pytest.raises(UsageError, match="2 solutions: nothing to pair it with"):
        exported(run, tmp_path / "out", "preference")


def by_pass_rate(tmp_path):
    def problem(right):
        prompt = (Message("user", f"Solve {right}."),)
        return [said(i, f"text {i}", i < right, prompt=prompt) for i in range(4)]

    return stored(tmp_path / "run", list(map(problem, range(5))))


def test_filters_by_pass_rate(tmp_path):
    limits = {"min_pass_rate": 0.5, "max_pass_rate": 0.75}
    rows, summary = exported(by_pass_rate(tmp_path), tmp_path / "out", "sft", **limits)
    assert Counter(row["problem_id"] for row in rows) == {"p2": 2, "p3": 3}
    assert summary.problems_dropped == {"pass rate below 0.5": 2, "pass rate above 0.75": 1}


def test_verl_keeps_the_problems_that_give_a_gradient(tmp_path):
    run = by_pass_rate(tmp_path)
    rows, summary = exported(run, tmp_path / "out", "verl", data_source="mine")
    assert summary.problems_dropped == {"never solved": 1, "always solved": 1}
    assert rows[1] == {
        "data_source": "mine",
        "prompt": [{"role": "user", "content": "Solve 2."}],
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": "0"},
        "extra_info": {"split": "train", "index": 1, "problem_id": "p2", "pass_rate": 0.5},
    }
    assert len(exported(run, tmp_path / "all", "verl", min_pass_rate=0, data_source="a")[0]) == 5
    with pytest.raises(UsageError, match="--data-source: the prompt asks for no"):
        exported(run, tmp_path / "unboxed", "verl")
    rows, _ = exported(simulate(tmp_path / "usual", "problems.limit=3"), tmp_path / "boxed", "verl")
    assert rows[0]["data_source"] == "HuggingFaceH4/MATH-500"


@pytest.fixture
def labelled(tmp_path):
    def steps(position, text, labels, values):
        return said(
            position, text.replace("|", "\n\n"), False, step_labels=labels, step_values=values
        )

    samples = [
        steps(0, "Step 1: 1 + 1|b - c|d|e", [True, False, True, False], [0.9, 0.0, 0.25, 0.0]),
        steps(1, "f|g|h", [True, None, False], [0.5, None, 0.0]),
        steps(2, "i|j", [None, False], [None, 0.0]),
        said(3, "unlabelled", True),
        steps(4, "\u0441\u0442\u0440\u043e\u043a\u0438", [True], [1.0]),
    ]
    return stored(tmp_path / "run", [samples])


def test_stepwise_has_boolean_labels_and_never_guesses_one(labelled, tmp_path):
    rows, summary = exported(labelled, tmp_path / "out", "stepwise")
    assert [(row["completions"], row["labels"], row["values"]) for row in rows[:2]] == [
        (["Step 1: 1 + 1", "b - c", "d", "e"], [True, False, True, False], [0.9, 0.0, 0.25, 0.0]),
        (["f"], [True], [0.5]),
    ]
    assert set(rows[0]) == {"prompt", "completions", "labels", "values", "problem_id"}
    assert summary.solutions_dropped == {"no label on its first step": 2}
    assert +summary.solutions_shortened == {"before a step with no label": 1}
    rows, _ = exported(labelled, tmp_path / "cut", "stepwise", first_error=True)
    assert (rows[0]["labels"], rows[0]["values"]) == ([True, False], [0.9, 0.0])


def test_math_shepherd_is_the_text_of_the_release(labelled, tmp_path):
    rows, summary = exported(labelled, tmp_path / "out", "math_shepherd", first_error=True)
    assert rows[0]["input"] == "Problem 0 Step 1: 1 + 1 \u043a\u0438\nStep 2: b - c \u043a\u0438"
    assert rows[0]["label"] == "Problem 0 Step 1: 1 + 1 +\nStep 2: b - c -"
    assert (len(rows), summary.solutions_dropped["holds the step tag"]) == (2, 1)


def test_revision_puts_the_nearest_wrong_attempt_last(tmp_path):
    wrong = ["the sum is 41", "zzzzzz", "yyyyyyyyyy", "xx", "wwwwwwwwwwwwwwwwwwww", "vvvv"]

    def problem(index):
        prompt = (Message("user", f"Solve {index}."),)
        texts = enumerate([*wrong, "the sum is 42"])
        return [said(i, text, text not in wrong, prompt=prompt) for i, text in texts]

    run = stored(tmp_path / "run", list(map(problem, range(300))))
    rows, _ = exported(run, tmp_path / "out", "revision")
    assert set(replies(rows)) == {"the sum is 42"}
    for row in rows:
        attempts = [turn["content"] for turn in row["prompt"][1::2]]
        assert [turn["role"] for turn in row["prompt"]] == [
            "user",
            *["assistant", "user"] * row["attempts"],
        ]
        assert len(set(attempts)) == row["attempts"] and set(attempts) <= set(wrong)
        assert attempts[-1:] in ([], ["the sum is 41"])
    counts = Counter(row["attempts"] for row in rows)
    assert sorted(counts) == [0, 1, 2, 3, 4] and min(counts.values()) > 40
    assert rows == exported(run, tmp_path / "again", "revision")[0]


def test_rise_cuts_a_revision_run_at_each_first_success(tmp_path):
    settings = ("strategy.name=revision", "strategy.length=3", "problems.limit=30")
    run = simulate(tmp_path / "run", *settings)
    rows, _ = exported(run, tmp_path / "out", "rise", tau=0.5)
    for problem, samples in run.records():
        verdicts = [sample.correct for sample in samples]
        verdicts = verdicts[: verdicts.index(True) + 1] if True in verdicts else verdicts
        assert [
            (r["turn"], len(r["prompt"]), r["weight"])
            for r in rows
            if r["problem_id"] == problem.id
        ] == [
            (turn, 2 * turn - 1, math.exp(2) if right else 1)
            for turn, right in enumerate(verdicts, 1)
        ]


@pytest.mark.parametrize(
    ("format", "options", "message"),
    [
        ("stepwise", {}, "has no step labels.*strategy.name=shepherd"),
        ("math_shepherd", {}, "has no step labels"),
        ("rise", {}, "no chains of attempts"),
        ("sfft", {}, 'did you mean "sft"'),
        ("sft", {"tau": 1.0}, "--tau: the sft format has no use"),
        ("sft", {"min_tokens": 99}, r"(?s)would be empty.*too short"),
        ("sft", {"min_pass_rate": 0.9}, r"(?s)would be empty.*1 problem: pass rate below 0.9"),
    ],
)
def test_an_export_that_cannot_be_made_says_why(mixed, tmp_path, format, options, message):
    with pytest.raises(UsageError, match=message):
        exported(mixed, tmp_path / "out", format, **options)
    assert not (tmp_path / "out").exists()


def test_what_an_import_lacks_is_filled_in_or_named(tmp_path):
    run = stored(tmp_path / "run", [[said(0, "7", True, prompt=None, length_tokens=None)]])
    rows, _ = exported(run, tmp_path / "out", "sft")
    assert rows[0]["prompt"] == [{"role": "user", "content": "Problem 0"}]
    with pytest.raises(UsageError, match="no token counts"):
        exported(run, tmp_path / "short", "sft", max_tokens=5)
    ungraded = Record(Problem("p", "?"), [said(0, "7", True, verdict="no_gold", correct=None)])
    with pytest.raises(UsageError, match="no gold answers"):
        exported(stored(tmp_path / "ungraded", [ungraded]), tmp_path / "none", "sft")


def test_reasoning_needs_a_template_and_a_plain_prompt_stays_plain(tmp_path):
    samples = [said(0, "7", True, reasoning="Hm.")]
    run = stored(tmp_path / "run", [samples], "generator.engine=openai", "generator.model=far")
    with pytest.raises(UsageError, match="name the model that you will train with --model"):
        exported(run, tmp_path / "out", "sft")
    rows, _ = exported(run, tmp_path / "out", "sft", messages=True)
    assert replies(rows) == ["<think>\nHm.\n</think>\n\n7"]
    run = stored(tmp_path / "plain", [[said(0, "\n7", True)]], "generator.chat=false")
    assert exported(run, tmp_path / "text", "sft")[0] == [
        {"prompt": "Solve it.", "completion": "\n7", "problem_id": "p0"}
    ]


@pytest.mark.parametrize("format", ["stepwise", "math_shepherd"])
def test_step_labels_of_a_solution_with_no_outcome_are_dropped_unless_it_was_cut(tmp_path, format):
    samples = [
        said(0, "a\n\nb", None, step_labels=[True, False]),
        said(1, "c\n\nd", None, step_labels=[True, None], finish_reason="length"),
        said(2, "e\n\nf", False, step_labels=[True, None], verdict="undecided", correct=None),
        said(3, "I cannot help with that.", None, step_labels=[False]),
        said(4, "g\n\nh", False, step_labels=[True, False]),
    ]
    rows, summary = exported(stored(tmp_path / "run", [samples]), tmp_path / "out", format)
    assert len(rows) == 2 and +summary.solutions_shortened == {"before a step with no label": 1}
    reasons = ("no final answer", "not graded", "empty, refused or failed")
    assert +summary.solutions_dropped == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize("grader", ["math", "code", "judge", "choice"])
def test_revisions_are_asked_for_a_box_only_in_maths(tmp_path, grader):
    problems = [[said(0, f"wrong {n}", False), said(1, f"right {n}", True)] for n in range(8)]
    run = stored(tmp_path / "run", problems, f"grader.name={grader}")
    rows, _ = exported(run, tmp_path / "out", "revision")
    asked = [row["prompt"][-1]["content"] for row in rows if row["attempts"]]
    assert {"boxed" in text for text in asked} == {grader == "math"}


def test_verl_gets_no_problem_whose_right_answers_only_a_judge_accepts(tmp_path):
    wrong = said(1, "wrong", False)
    problems = [[said(0, "right", True, judge_prompt_tokens=paid), wrong] for paid in (0, None)]
    run = stored(tmp_path / "run", problems)
    rows, _ = exported(run, tmp_path / "out", "verl", data_source="rollout")
    assert [row["extra_info"]["problem_id"] for row in rows] == ["p1"]
