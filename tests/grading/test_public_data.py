"""Agreement with recorded verdicts on public outputs. Lines are numbered from 1."""

import asyncio
import csv
import json

import pytest

from rollout.core.boxes import last_box
from tests.support.grading import boxed, grade, grading


def read(path):
    with path.open() as lines:
        return [json.loads(line) for line in lines]


def results(grader, requests):
    async def main():
        return await asyncio.gather(*map(grader.run, requests))

    return [one for graded in asyncio.run(main()) for one in graded]


def labels(grader, requests):
    return [one.correct for one in results(grader, requests)]


def disagreements(grader, rows):
    graded = results(grader, [grading(row["gold"], row["output"]) for row in rows])
    found = [one.correct for one in graded]
    assert [one.verdict for one in graded].count("undecided") < len(rows) / 100
    pairs = enumerate(zip(rows, found, strict=True), 1)
    return {line for line, (row, label) in pairs if bool(label) != row["correct"]}


def test_traps(math, data):
    rows = read(data / "grading/traps.jsonl")
    assert len(rows) == 62
    assert disagreements(math, rows) == set()


def test_traps_get_their_verdict_or_an_allowed_abstention(math, data):
    rows = read(data / "grading/traps2.jsonl")
    assert len(rows) == 59
    for row in rows:
        graded = grade(math, row["gold"], row["output"], problem=row.get("problem", ""))
        abstains = row["may_abstain"] and graded.verdict == "undecided"
        assert graded.correct is row["correct"] or abstains, row


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        # Recorded as wrong: 7 for 7, 10.5pi for 21pi/2, 1/2 for 1:2, and another form of cot x.
        ("math", {26, 125, 140, 197}),
        # Recorded as wrong: 59 for 59, and 2 for 2. As right: "4 blue ... and 6 red" for 10.
        ("gsm8k_recent", {71, 75, 320}),
        ("gsm8k_gpt3", set()),
    ],
)
def test_real_outputs(math, data, name, lines):
    assert disagreements(math, read(data / f"grading/{name}.jsonl")) == lines


def test_gsm8k_golds_and_solutions_are_correct(math, data):
    solutions = [row["answer"] for row in read(data / "gsm8k/train.jsonl")]
    solutions += [row["answer"] for row in read(data / "gsm8k/test.jsonl")]
    golds = [solution.rpartition("#### ")[2] for solution in solutions]
    requests = map(grading, golds, map(boxed, golds), solutions)
    assert labels(math, requests) == [True] * 2 * 8792


def test_math500_golds_and_solutions_are_correct(math, data):
    rows = read(data / "math500/test.jsonl")
    requests = [grading(row["answer"], boxed(row["answer"]), row["solution"]) for row in rows]
    assert labels(math, requests) == [True] * 1000


def test_every_math500_gold_is_readable_and_rejects_another_answer(math, data):
    rows = read(data / "math500/test.jsonl")
    assert labels(math, [grading(row["answer"], boxed("987654")) for row in rows]) == [False] * 500


def test_closing_sentences_give_what_the_model_boxed(math, data):
    outputs = [row["output"] for row in read(data / "grading/gsm8k_recent.jsonl")]
    boxes = [(box, text) for text in outputs if (box := last_box(text)) and box.isdigit()]
    requests = [grading(box, text.replace(rf"\boxed{{{box}}}", box)) for box, text in boxes]
    assert labels(math, requests) == [True] * len(boxes)
    assert len(boxes) > 250


def test_game24(make_grader, data):
    with (data / "game24/24.csv").open() as lines:
        puzzles = [row["Puzzles"] for row in csv.DictReader(lines)]
    runs = json.loads((data / "game24/cot_100.json").read_text())
    requests = [grading(None, *run["ys"], problem=puzzles[run["idx"]]) for run in runs]
    recorded = [bool(info["r"]) for run in runs for info in run["infos"]]
    assert labels(make_grader("game24"), requests) == recorded
