import asyncio
import json

import pytest

from rollout.core.scoring import Scores
from rollout.errors import UsageError
from rollout.runs.evaluate import evaluate
from rollout.verifiers.evaluation import measure, read_labelled
from rollout_jobs.commands.evaluate import print_evaluation

ROW = {"problem": "What is 2 + 3?", "steps": [" Add them.\n", "It is 6."], "label": 1}
TOO_LONG = Scores("too_long", None, None, 0)


def scored(*step_scores):
    return Scores("scored", step_scores[-1], step_scores, 1)


@pytest.fixture
def write(tmp_path):
    def written(*rows):
        path = tmp_path / "steps.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return str(path)

    return written


def test_only_the_exact_first_wrong_step_counts_and_unscored_rows_are_misses(write, capsys):
    cases = [
        (0, scored(0.1, 0.9)),
        (1, scored(0.5, 0.4)),
        (1, scored(0.4, 0.1)),
        (0, TOO_LONG),
        (-1, scored(0.5, 0.9)),
        (-1, scored(0.9, 0.2)),
        (-1, scored(0.2, 0.9)),
        (-1, TOO_LONG),
    ]
    path = write(*(ROW | {"label": label} for label, _ in cases))
    for as_json in (True, False):
        print_evaluation(evaluate(path, lambda _: [result for _, result in cases], 0.5), as_json)
    printed, *table = capsys.readouterr().out.splitlines()
    assert json.loads(printed) == {
        "threshold": 0.5,
        "erroneous": 4,
        "correct": 4,
        "unscored": 2,
        "erroneous_accuracy": 0.5,
        "correct_accuracy": 0.25,
        "f1": pytest.approx(1 / 3),
    }
    assert "33.3%  (a step below 0.5 is called wrong)" in table[2]
    assert "25.0%  (2, counted as misses)" in table[3]


def test_f1_needs_both_kinds_of_solution():
    assert measure([0], [scored(0.1)], 0.5).f1 is None
    assert measure([0, -1], [scored(0.9), scored(0.9)], 0.5).f1 == 0


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"problem": "Why?", "steps": ["So."]}, 'no column "label"'),
        (ROW | {"problem": " "}, 'no text in column "problem"'),
        (ROW | {"steps": "One step."}, "must be a list"),
        (ROW | {"steps": ["So.", " "]}, "no text at index 1"),
        *[(ROW | {"label": bad}, "0 to 1") for bad in (2, -2, True, None, 0.5, [1])],
    ],
)
def test_a_bad_row_is_named_before_anything_is_scored(row, message, write):
    with pytest.raises(UsageError, match=rf"steps\.jsonl, \w+ 2: .*{message}"):
        evaluate(write(ROW, row), pytest.fail, 0.5)


@pytest.mark.parametrize("threshold", [0, 50, float("nan")])
def test_a_threshold_that_is_no_probability_is_refused(threshold, write):
    with pytest.raises(UsageError, match="between 0 and 1"):
        evaluate(write(ROW), pytest.fail, threshold)


def test_it_runs_on_a_step_verifier_and_refuses_a_solution_verifier(write, verifier_of):
    def score_with(format):
        return lambda requests: [asyncio.run(verifier_of(format).run(r)) for r in requests]

    assert evaluate(write(ROW | {"label": -1}), score_with("trl"), 1e-9).correct_accuracy == 1
    with pytest.raises(UsageError, match="only whole solutions"):
        evaluate(write(ROW), score_with("sequence_classifier"), 0.5)


def test_processbench_reads_as_published(data):
    labels = [row.label for row in read_labelled(str(data / "steps/processbench_gsm8k.json"))]
    assert (len(labels), labels.count(-1)) == (400, 193)
