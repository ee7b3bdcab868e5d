import csv
import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

from rollout.config.settings import read_settings
from rollout.errors import UsageError
from rollout.runs.rescore import prepare_revisit
from rollout.store.imported import Declared
from rollout.store.run import Run
from tests.support.cluster import rollout
from tests.support.exports import exported, replies
from tests.support.local import execute, rows, simulate
from tests.support.reports import imported, points, prepared_import, report_on, write_rows

ROWS = [
    {
        "problem": "Half of one?",
        "answer": "\\frac{1}{2}",
        "completions": ["So \\boxed{3}", "<think>Hm</think>Halve.\n\n\\boxed{0.5}", "\\boxed{1/2}"],
        "scores": [0.9, 0.5, 0.6],
        "completion_tokens": [5, 20, 8],
    },
    {
        "problem": "Two and two?",
        "answer": "4",
        "completions": ["\\boxed{4}", "", "\\boxed{5}"],
        "scores": [0.2, None, 0.7],
        "completion_tokens": [4, 100, 4],
    },
]


@pytest.fixture
def read(tmp_path):
    """The samples of a file whose rows are ROWS[0] with changes, before they are graded."""

    def samples(*changes, settings=(), **columns):
        changed = [{**ROWS[0], "problem": f"Q{i}", **change} for i, change in enumerate(changes)]
        kept = [{key: value for key, value in row.items() if value != ...} for row in changed]
        file = write_rows(tmp_path / "in.jsonl", kept)
        job = prepared_import(file, tmp_path / "run", *settings, **columns)
        return [task.stored for task in job.todo]

    return samples


def test_an_import_is_an_ordinary_run(tmp_path):
    run = imported(write_rows(tmp_path / "in.jsonl", ROWS), tmp_path / "run")
    status = run.status()
    assert (status.strategy, status.state, status.generated_tokens) == (
        "best_of_n",
        "complete",
        141,
    )
    assert (status.accuracy["vote"], status.accuracy["top_score"]) == (1, 0)
    assert run.manifest.source == str(tmp_path / "in.jsonl") and not run.manifest.simulated
    problem, samples = next(r for r in run.records() if r.problem.text == "Half of one?")
    assert json.loads(problem.row) == {"problem": "Half of one?", "answer": "\\frac{1}{2}"}
    assert [(s.answer_group, s.correct, s.selected) for s in samples] == [
        (0, False, False),
        (1, True, False),
        (1, True, True),
    ]
    assert (samples[1].reasoning, samples[1].steps) == ("Hm", ("Halve.", "\\boxed{0.5}"))
    assert {sample.prompt_tokens for sample in samples} == {None}
    [summary] = report_on(run).runs
    assert (summary.unscored_rate, summary.cut_off_rate) == (1 / 6, None)


def test_an_import_can_be_scored_labelled_and_set_beside_a_generated_run(tmp_path):
    made = simulate(tmp_path / "made", "problems.limit=6", "strategy.n=3")
    lists = [
        {"question": problem.text, "gold": problem.gold, "completions": [s.text for s in samples]}
        for problem, samples in made.records()
    ]
    run = imported(write_rows(tmp_path / "in.jsonl", lists), tmp_path / "run")
    assert run.status().accuracy == approx(made.status().accuracy)
    assert set(run.table()["generated_tokens"].to_pylist()) == {None}

    settings = read_settings([f"output={tmp_path}/scored", "verifier.engine=simulated"])
    assert execute(prepare_revisit(run, "score", settings)) is None
    report = report_on(Run(tmp_path / "scored"), made, parameters=["generator=1B", "verifier=1B"])
    weighted = points(report)["weighted", 3]
    assert (report.problems, weighted.tokens, weighted.flops) == (6, None, None)
    assert weighted.verifier_tokens > 0 and points(report)["adaptive", 3].tokens is None

    labelled = simulate(tmp_path / "labels", f"problems.path={run.path}", "strategy.name=shepherd")
    assert labelled.status().solutions == 18 and labelled.status().step_labels["good"]


def test_importing_again_resumes_and_a_changed_file_is_refused(tmp_path):
    output = tmp_path / "run"
    imported(write_rows(tmp_path / "a.jsonl", ROWS), output, "problems.limit=1")
    moved = write_rows(tmp_path / "b.jsonl", ROWS[::-1])
    assert prepared_import(moved, output).todo.remaining == 1
    before = rows(imported(moved, output))
    assert len(before) == 6 and prepared_import(moved, output).todo.remaining == 0
    changes = {"completions": ["a", "b", "c"], "scores": [1, 1, 1], "answer": "5"}
    for key, value in (*changes.items(), ("completion_tokens", [1, 1, 1])):
        with pytest.raises(UsageError, match="the file was changed"):
            prepared_import(write_rows(moved, [ROWS[0], ROWS[1] | {key: value}]), output)
    assert rows(Run(output)) == before


@pytest.mark.parametrize("write", [json.dumps, repr, "parquet"])
def test_every_format_gives_the_same_run(tmp_path, write):
    if write == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), file := tmp_path / "in.parquet")
    else:
        with open(file := tmp_path / "in.csv", "w", encoding="utf-8-sig", newline="") as out:
            cells = [[v if isinstance(v, str) else write(v) for v in row.values()] for row in ROWS]
            csv.writer(out, delimiter=";").writerows([ROWS[0], *cells])
    clean = prepared_import(write_rows(tmp_path / "in.jsonl", ROWS), tmp_path / "run")
    other = prepared_import(file, tmp_path / "run")
    assert other.writer.manifest.fingerprint == clean.writer.manifest.fingerprint


def test_raw_rewards_make_every_score_of_the_file_a_logit(read, tmp_path):
    early, late = read({"scores": [0.0, 0.5, 1.0]}, {"scores": [-2.5, 40, 50]})
    assert [s.score for s in early] == approx([0.5, 1 / (1 + math.exp(-0.5)), 1 / (1 + 1 / math.e)])
    assert 0 < late[0].score < late[1].score < late[2].score <= 1
    [limited] = read({"scores": [0, 0, 0]}, {"scores": [0, 1.5, 2]}, settings=["problems.limit=1"])
    [declared] = read({"scores": [0, 0, 2]}, declared=Declared(logits=True))
    assert limited[0].score == declared[0].score == 0.5

    # Summed as they stand, the two rewards of the right answer would lose to the wrong one's.
    file = write_rows(tmp_path / "raw.jsonl", [ROWS[0] | {"scores": [-1, -1.2, -1.2]}])
    assert imported(file, tmp_path / "raw").status().accuracy["weighted_vote"] == 1


def test_step_scores_are_kept_and_aggregated(read):
    steps = {
        "completions": ["a", "a\n\nb", "a\n\nb\n\n"],
        "scores": [[0.3], [0.5, 0.8], [1, 0.4, 0]],
    }
    [samples] = read(steps)
    assert [s.step_scores for s in samples] == [(0.3,), (0.5, 0.8), (1, 0.4)]
    assert [s.score for s in samples] == [0.3, 0.8, 0.4]
    [samples] = read(steps, settings=["verifier.aggregate=min", "verifier.level=solution"])
    assert [(s.score, s.step_scores) for s in samples] == [(0.3, None), (0.5, None), (0, None)]
    [samples] = read({"scores": [[0.1], [0.2], [0.3]]})
    assert [(s.score, s.step_scores) for s in samples] == [(0.1, None), (0.2, None), (0.3, None)]


@pytest.mark.parametrize("counts", [..., None, -1, [0, 0, 0], [None, None, None]])
def test_a_count_that_was_not_taken_is_unknown(read, counts):
    [samples] = read({"completion_tokens": counts})
    assert {(s.generated_tokens, s.length_tokens) for s in samples} == {(None, None)}


def test_other_tools_finish_reasons_are_known_and_an_aborted_text_is_not_whole(read):
    [samples] = read({"why": ["stop_sequence", "abort", "content_filter"]}, finish_reasons="why")
    assert [sample.cut_off for sample in samples] == [False, True, True]


def test_a_cut_off_sample_is_marked(read):
    [samples] = read({"why": ["stop", "length", None]}, finish_reasons="why")
    assert [sample.cut_off for sample in samples] == [False, True, False]


@pytest.mark.parametrize(("strategy", "tokens"), [("adaptive", 40), ("beam", None)])
def test_dependent_samples_are_one_point_and_a_search_has_no_cost(tmp_path, strategy, tokens):
    lists = [
        {"problem": n, "answer": 1, "completions": ["\\boxed{1}"] * n, "lengths": [10] * n}
        for n in (3, 5)
    ]
    file, setting = write_rows(tmp_path / "in.jsonl", lists), f"strategy.name={strategy}"
    run = imported(file, tmp_path / "run", setting, completion_tokens="lengths")
    assert {(p.n, p.samples, p.tokens) for p in report_on(run).curves} == {(5, 4, tokens)}
    assert set(run.table()["length_tokens"].to_pylist()) == {10}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"scores": [0.1, 0.2]}, r'"scores" has 2 value\(s\) for 3'),
        ({"completion_tokens": 33}, r'"completion_tokens" has 1 value\(s\) for 3'),
        ({"completions": ["a"], "scores": [1], "completion_tokens": [1]}, "has 1 completions, and"),
        ({"completions": []}, "no completions"),
        ({"completions": ...}, "--completions"),
        ({"completions": '["a", "b'}, "cut short"),
        ({"completions": '[\n  null,\n  "b'}, "cut short"),
        ({"completions": [["a"], ["b"], ["c"]]}, "a completion is a text"),
        ({"scores": ...}, 'has the column "scores", and this row does not'),
        ({"scores": [True, False, True]}, "a score is a verifier's"),
        ({"scores": [0.1, "high", 0.2]}, "value 2 of"),
        ({"scores": [0.1, math.inf, 0.2]}, "finite"),
        ({"scores": [[0.1], [0.2, None], [0.2]]}, "every step or for none"),
        ({"scores": [[0.1], [0.2, 0.3, 0.4], [0.2]]}, r"completion 2 has .* score\(s\)"),
        ({"completion_tokens": [1, 2.5, 3]}, "whole number"),
        ({"completion_tokens": [1, -7, 3]}, "whole number"),
        ({"completion_tokens": [1, "1.000", 3]}, "whole number"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(read, tmp_path, change, said):
    with pytest.raises(UsageError, match=said) as refused:
        read({"scores": [[0.1], [0.2, 0.3], [0.4]]}, change)
    assert "in.jsonl, line 2" in str(refused.value) and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("strategy.n=2", "takes only"),
        ("strategy.name=dvts", "best_of_n if its samples are independent"),
        ("strategy.select=best", "has no scores"),
        ("verifier.model=m", "has no scores"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(read, setting, said):
    with pytest.raises(UsageError, match=said):
        read({}, settings=[setting], scores="none")


@pytest.mark.slow
def test_the_commands_as_a_user_types_them(tmp_path, head):
    renamed = [{"rewards" if k == "scores" else k: v for k, v in row.items()} for row in ROWS]
    write_rows(tmp_path / "in.jsonl", renamed)
    arguments = ("import", "in.jsonl", "--scores", "rewards", "output=run")
    done = rollout(*arguments, env=head.env, cwd=tmp_path)
    assert done.returncode == 0 and "2 of 2 done" in done.stdout, done.stderr
    curves = json.loads(rollout("report", "run", "--json", cwd=tmp_path).stdout)["curves"]
    assert [p["accuracy"] for p in curves if (p["method"], p["n"]) == ("weighted", 3)] == [0.5]


@pytest.mark.parametrize("odd", [[-1, 0.5, 0.5], [-1, -1, -1], [-1, -100, 999], [1.02, 0.5, 0.5]])
def test_a_sentinel_never_rescales_the_other_scores(read, odd):
    with pytest.raises(UsageError, match=rf"line 2: .*--missing-score={odd[0]}.*--logits"):
        read({}, {"scores": odd})
    missing = tuple(score for score in odd if score != 0.5)
    usual, marked = read({}, {"scores": odd}, declared=Declared(missing_scores=missing))
    assert [s.score for s in usual] == [0.9, 0.5, 0.6]
    assert (marked[0].score, marked[0].score_status) == (None, "missing")


def test_a_few_odd_scores_among_many_are_refused_and_rounding_is_not(read):
    with pytest.raises(UsageError, match="3 of the file's 63 scores"):
        read(*[{}] * 20, {"scores": [-0.5, 1.5, 2.5]})
    [samples] = read({"scores": [1.0000001, -1e-9, 0.5]})
    assert [s.score for s in samples] == [1, 0, 0.5]


def test_a_sentinel_among_step_scores_leaves_its_solution_unscored(read):
    [samples] = read({"scores": [[0.1], [0.2, -1], [0.3]]}, declared=Declared((-1,)))
    assert [s.score for s in samples] == [0.1, None, 0.3]


def test_an_import_is_not_resumed_on_another_scale(tmp_path):
    file = write_rows(tmp_path / "in.jsonl", ROWS)
    imported(file, tmp_path / "run", "problems.limit=1")
    with pytest.raises(UsageError, match="other options"):
        prepared_import(file, tmp_path / "run", declared=Declared(logits=True))


WHOLE = ["So \\boxed{4}.", "So Bo has 4 pens.", "So \\boxed{5}.", "Add.\n#### 6"]
DOUBTFUL = ["First, 2 + 1 = 3", "So Bo has 3 pens.", "\\boxed{5}. Let me check.", "So 2 + 2 = 4"]


def texts_imported(tmp_path, texts, declared=None, **lists):
    row = {"problem": "Two and two?", "answer": "4", "completions": texts, **lists}
    return imported(write_rows(tmp_path / "in.jsonl", [row]), tmp_path / "run", declared=declared)


def test_without_finish_reasons_text_that_may_be_cut_off_is_never_exported(tmp_path):
    run = texts_imported(tmp_path, WHOLE + DOUBTFUL)
    found, summary = exported(run, tmp_path / "unpaired", "unpaired")
    assert replies(found) == WHOLE and "--all-finished" in "".join(summary.filters())
    found, _ = exported(run, tmp_path / "pairs", "preference")
    assert replies(found, "rejected") == WHOLE[2:]

    labelled = simulate(tmp_path / "labels", f"problems.path={run.path}", "strategy.name=shepherd")
    [(_, samples)] = labelled.records()
    assert [s.step_labels[-1] for s in samples] == [True, True, False, False, *[None] * 4]


@pytest.mark.parametrize(
    "told", [{"declared": Declared(all_finished=True)}, {"finish_reasons": ["stop"] * 8}]
)
def test_text_that_is_known_to_be_whole_is_exported(tmp_path, told):
    run = texts_imported(tmp_path, WHOLE + DOUBTFUL, **told)
    assert set(replies(exported(run, tmp_path / "out", "unpaired")[0])) > {*WHOLE, DOUBTFUL[1]}


def test_a_text_as_long_as_the_limit_may_be_cut_off_in_its_answer(tmp_path):
    run = texts_imported(tmp_path, ["#### 5", "#### 1"], completion_tokens=[90, 512])
    assert replies(exported(run, tmp_path / "out", "unpaired")[0]) == ["#### 5"]


def test_a_failed_completion_has_no_label(tmp_path):
    texts = ["", None, "\\boxed{5}", "So", "$ERROR$", "\\boxed{5}"]
    reasons = [None, "stop", "content_filter", "error", "stop", "stop"]
    table = texts_imported(tmp_path, texts, finish_reasons=reasons).table()
    assert table["verdict"].to_pylist() == [*["no_reply"] * 5, "wrong"]
    assert table["correct"].to_pylist() == [*[None] * 5, False]
