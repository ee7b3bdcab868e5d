import csv
import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from rollout.errors import UsageError
from rollout.models.chat import ChatTokenizer
from rollout.problems.rows import Row, read_rows
from rollout.training.dataset import DatasetBuilder, Tokens
from rollout.training.job import prepare_job
from rollout.training.prm800k import read_prm800k
from tests.support.exports import ASKED, exported, said
from tests.support.local import simulate
from tests.support.reports import stored, write_rows
from tests.support.toy import PLAIN, STRIPPING, byte_model, train_config

ASK = [{"role": "user", "content": "Q"}]
STEPS = {"prompt": "Q", "completions": ["a", "bc"], "labels": [True, False]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return byte_model(tmp_path_factory.mktemp("model"), STRIPPING)


@pytest.fixture
def job(model, tmp_path):
    def prepare(data, *settings):
        data = write_rows(tmp_path / "rows.jsonl", data) if isinstance(data, list) else data
        where = (f"model={model}", f"data={data}", f"output={tmp_path / 'out'}")
        return prepare_job(train_config(*where, *settings))

    return prepare


def text(model, ids):
    return transformers.AutoTokenizer.from_pretrained(model).decode(ids)


def prompt_and_reply(data):
    [predicted] = data.predicted
    return data.ids[:-predicted], data.ids[-predicted:]


def dataset_of(lengths):
    builder = DatasetBuilder()
    for length in lengths:
        builder.add(Tokens([1] * length, predicted=1), 1)
    return builder.build()


def targets(job):
    """Each token that has a target, with it."""
    places = np.flatnonzero(~np.isnan(job.train.targets))
    return [(text(job.config.model, [job.train.ids[at]]), job.train.targets[at]) for at in places]


@pytest.mark.parametrize("layout", [{}, {"messages": True}])
def test_a_generator_learns_its_reasoning_and_its_end_but_no_prompt(job, model, tmp_path, layout):
    samples = [said(0, "7", True, reasoning="Hm.")]
    run = stored(tmp_path / "run", [samples], f"generator.model={model}", "generator.engine=vllm")
    exported(run, tmp_path / "data", "sft", **layout)
    prompt, reply = prompt_and_reply(job(tmp_path / "data").train)
    assert text(model, prompt) == "<|start|><|user|>Solve it.<|end|><|assistant|><think>\n"
    assert text(model, reply) == "Hm.\n</think>\n\n7<|end|>"


@pytest.mark.parametrize("start", ["{{ bos_token }}", ""])
def test_text_for_another_model_has_the_ids_that_its_replicas_send(job, tmp_path, start):
    template = start + PLAIN.removeprefix("{{ bos_token }}") + "{{ '' if think else 'No.\\n\\n' }}"
    student = byte_model(tmp_path / "student", template)
    options = ("generator.template_options.think=true", "generator.template_options.other=1")
    run = stored(tmp_path / "run", [[said(0, "7", True)]], "generator.model=teacher", *options)
    exported(run, tmp_path / "data", "sft", model=student)
    data = job(tmp_path / "data", f"model={student}").train
    served = ChatTokenizer(Path(student)).render(ASKED, {"think": True}).ids
    assert tuple(prompt_and_reply(data)[0]) == served


def test_a_template_that_prints_the_time_does_not_spoil_a_resume(job, tmp_path):
    dated = byte_model(tmp_path / "dated", "{{ strftime_now('%f') }}" + PLAIN)
    first, second = (job([{"prompt": ASK, "completion": "A"}], f"model={dated}") for _ in "12")
    assert first.settings == second.settings and list(first.train.ids) == list(second.train.ids)


def test_an_exports_validation_rows_are_never_trained_on(job, tmp_path):
    run = simulate(tmp_path / "run", "problems.limit=10", "strategy.n=2")
    _, summary = exported(run, tmp_path / "data", "unpaired", validation=0.5)
    prepared = job(tmp_path / "data", f"validation={tmp_path / 'data'}")
    assert {"train": len(prepared.train), "validation": len(prepared.validation)} == summary.rows
    with pytest.raises(UsageError, match="mixes splits"):
        job(tmp_path / "data/*.parquet")


def test_a_control_tokens_string_stays_text(job):
    data = job(
        [{"prompt": [{"role": "user", "content": "<|end|>"}], "completion": "<|end|>!"}]
    ).train
    end = data.ids[-1]
    assert list(data.ids).count(end) == 2


def test_an_orm_has_the_label_at_every_token_of_the_solution(job):
    prepared = job([{"prompt": ASK, "completion": "ab\n\nc", "label": True}])
    assert targets(prepared) == [(token, 1) for token in "ab\n\nc"]
    assert (prepared.config.kind, prepared.config.aggregate) == ("orm", "last")


def test_an_orm_may_have_the_label_at_each_step_only(job):
    prepared = job([{"prompt": ASK, "completion": "ab\n\nc", "label": False}], "level=step")
    assert targets(prepared) == [("b", 0), ("c", 0)]


def test_an_orm_learns_to_write_only_the_right_solutions(job):
    rows = [{"prompt": ASK, "completion": "ab\n\nc", "label": label} for label in (True, False)]
    assert list(job(rows).train.predicted) == [5, 0]
    assert list(job(rows, "language_weight=0").train.predicted) == [0, 0]


@pytest.mark.parametrize(
    ("labels", "expected", "aggregate"),
    [
        ("hard", [("a", 1), ("c", 0)], "min"),
        ("soft", [("c", 0.25)], "last"),
        ("advantage", [("a", 0.75), ("c", 0)], "mean"),
    ],
)
def test_a_prm_has_a_target_at_each_steps_last_token(job, labels, expected, aggregate):
    row = STEPS | {"values": [None, 0.25], "advantages": [0.5, -1]}
    prepared = job([row], f"labels={labels}")
    assert (targets(prepared), prepared.config.aggregate) == (expected, aggregate)


def test_a_long_row_is_reported_and_never_cut(job, caplog, monkeypatch):
    monkeypatch.setattr("logging.Logger.callHandlers", lambda _, r: caplog.handler.handle(r))
    prepared = job([STEPS, STEPS | {"completions": ["a" * 50, "b"]}], "training.max_length=40")
    assert (len(prepared.train), prepared.skipped) == (1, {"longer than 40 tokens": 1})
    assert "rows.jsonl, line 2" in caplog.text


def test_a_spreadsheet_gives_the_same_tokens(job, tmp_path):
    rows = [{"prompt": ASK, "completion": "[1, 2]", "label": False, "weight": 2}]
    with open(tmp_path / "rows.csv", "w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(["Prompt", "Completion", "Label", "Weight"])
        writer.writerow([json.dumps(ASK), "[1, 2]", "FALSE", "2"])
    assert job(tmp_path / "rows.csv").settings == job(rows).settings


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([STEPS | {"labels": [0.9, 0]}], [], 'line 1: "labels" must hold true or false, not 0.9'),
        ([STEPS | {"labels": [True]}], [], "an entry for each of 2 steps"),
        ([STEPS | {"completions": ["a", " "]}], [], r'no text in "completions\[1\]"'),
        ([STEPS], ["labels=soft"], 'no "values"'),
        ([STEPS | {"weight": -1}], [], '"weight" must hold a number'),
        ([STEPS], ["kind=generator"], "are for kind=prm; export the run with --format sft"),
        ([STEPS], ["training.max_length=3"], "no row is left"),
        ([STEPS], ["epochs=2"], 'did you mean "training.epochs"'),
        ([STEPS], ["level=step"], "level: is for another kind"),
        ([STEPS, {"prompt": "Q", "completion": "A"}], [], "line 2: is a row for kind=generator"),
        ([{"prompt": ASK, "chosen": "a", "rejected": "b"}], [], "these are not training rows"),
        ([{"prompt": "Q", "completion": "A", "template": "other"}], [], "another model's chat"),
        ([{"prompt": ASK * 2, "completion": "A", "label": 1}], [], "has 2 user turns"),
        ([{"messages": [{"role": "human", "content": "Q"}]}], [], 'unknown role "human"'),
        ([{"messages": ASK}], [], "must end with one reply of the assistant"),
    ],
)
def test_bad_data_is_refused_with_its_cause(job, tmp_path, rows, settings, message):
    with pytest.raises(UsageError, match=message):
        job(rows, *settings)
    assert not (tmp_path / "out").exists()


def test_prm800k_gives_the_path_and_each_branch():
    def step(*offered, chosen=None, human=None):
        completions = [
            {"text": text, "rating": rating, "flagged": None} for text, rating in offered
        ]
        return {"completions": completions, "chosen_completion": chosen, "human_completion": human}

    steps = [
        step(("neutral", 0), chosen=0),
        step(("bad", -1), ("unrated", None), human={"text": "human", "rating": None}),
        step(("error", -1), ("good", 1)),
        step(("never reached", 1), chosen=0),
    ]
    row = {"question": {"problem": "Q"}, "label": {"steps": steps, "finish_reason": "found_error"}}
    assert [(e.steps, e.targets) for e in read_prm800k(Row(row, ""), Counter())] == [
        (("neutral", "bad"), (None, 0)),
        (("neutral", "human", "good"), (None, None, 1)),
        (("neutral", "human", "error"), (1, 1, 0)),
    ]


def test_each_rating_in_real_prm800k_rows_counts_once(job, data):
    path = data / "steps/prm800k_sample.jsonl"
    rows = [
        row.values for row in read_rows(str(path)) if not row.get("is_initial_screening_question")
    ]
    steps = [step for row in rows for step in row["label"]["steps"]]
    ratings = [c["rating"] for step in steps for c in step["completions"] or () if not c["flagged"]]
    written = sum(bool(step["human_completion"]) for step in steps)
    prepared = job(path)
    assert Counter(prepared.train.targets[~np.isnan(prepared.train.targets)].tolist()) == {
        0: ratings.count(-1),
        1: ratings.count(0) + ratings.count(1) + written,
    }
    assert (prepared.config.aggregate, prepared.skipped) == (
        "product",
        {"a test of the labeller": 1},
    )


@given(st.lists(st.integers(1, 30), min_size=1, max_size=80), st.integers(1, 8), st.integers(1, 3))
def test_every_row_is_seen_once_an_epoch(lengths, size, epochs):
    batches = dataset_of(lengths).batches(math.ceil(epochs * len(lengths) / size), size, 0)
    counts = np.bincount(batches.ravel(), minlength=len(lengths))
    assert epochs <= counts.min() >= counts.max() - 1


def test_one_long_row_does_not_break_up_the_others():
    pieces = dataset_of([10, 500, 10, 40, 10, 10]).pieces(np.arange(6), 100)
    assert [list(piece) for piece in pieces] == [[1], [3], [0, 2, 4, 5]]


def test_a_batch_mixes_short_and_long_rows():
    data = dataset_of([5, 50] * 160)
    assert all(len(set(data.lengths[rows])) == 2 for rows in data.batches(10, 32, 0))
