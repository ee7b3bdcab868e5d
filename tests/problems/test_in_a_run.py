"""What a run does with its problems before it pays for any."""

import json
import subprocess
import sys

import pytest

from rollout.errors import UsageError
from rollout.models.resolve import settings_folder
from rollout.runs import gold_check
from rollout.runs.first_prompt import first_prompt
from rollout.runs.plan import make_plan
from rollout.runs.prepare import read_run
from rollout_jobs.cli import main
from tests.support.local import prepared, run_locally

UNREADABLE = "???"
ROWS = [
    {"id": "good", "problem": "Q", "answer": "4", "hint": "H", "topic": "T"},
    {"id": "bad", "problem": "R", "answer": UNREADABLE, "hint": "I", "topic": "U"},
    {"id": "none", "problem": "S", "answer": "proof", "hint": "J", "topic": "V"},
]
PLAIN = [{key: row[key] for key in ("id", "problem", "answer")} for row in ROWS]


def on(path, *settings):
    return (f"problems.path={path}", "generator.engine=simulated", "strategy.n=2", *settings)


def test_an_ungradable_gold_is_reported_and_counts_in_no_accuracy(save, tmp_path, caplog):
    settings = on(save(PLAIN))
    assert make_plan(read_run(settings), None).ungradable == 1
    assert (
        '1 problem(s) are ungradable, and count in no accuracy (first: problem "bad"' in caplog.text
    )
    run = run_locally(tmp_path / "run", *settings)
    records = {problem.id: (problem, samples) for problem, samples in run.records()}
    problem, samples = records["bad"]
    assert problem.gold == UNREADABLE
    assert [(sample.verdict, sample.correct) for sample in samples] == [("no_gold", None)] * 2
    assert not run.failures()
    assert not prepared(tmp_path / "run", *settings).todo.remaining


def test_a_strategy_that_needs_golds_spends_nothing_on_the_rest(save, tmp_path):
    settings = on(save(PLAIN), "strategy.name=star")
    plan = make_plan(read_run(settings), None)
    assert (plan.problems, plan.left_out) == (1, 2)
    run = run_locally(tmp_path / "run", *settings)
    assert [problem.id for problem, _ in run.records()] == ["good"]
    assert not run.failures()
    assert not prepared(tmp_path / "run", *settings).todo.remaining


def test_a_run_with_no_gradable_gold_does_not_start(save, tmp_path):
    with pytest.raises(UsageError, match=r"none of the problems can be graded.*grader\.name"):
        prepared(tmp_path / "run", *on(save(PLAIN[1:])))


def test_a_large_input_is_checked_by_the_shapes_of_its_golds(save, tmp_path, monkeypatch):
    asked, ungradable = [], gold_check.ungradable
    monkeypatch.setattr(gold_check, "_EXACT_GOLDS", 3)
    monkeypatch.setattr(gold_check, "ungradable", lambda *a: asked.append(a) or ungradable(*a))
    rows = [{"problem": "Q", "answer": rf"\sqrt{{{n}}} + x"} for n in range(2, 500)]
    assert prepared(tmp_path / "run", *on(save(rows + PLAIN))).golds.ungradable == 1
    assert len(asked) < 10


def test_the_problems_command_marks_ungradable_golds(save, capsys):
    assert main(["problems", save(PLAIN)]) == 0
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    assert ["ungradable" in line for line in lines] == [False, True, False]


def test_prompts_show_columns_also_when_the_input_is_gone(save, tmp_path):
    solve = save(r"{{ problem }} {{ hint }} \boxed{{topic}} {{answer}}", "solve.txt")
    system = save("Teach {{ Topic }}.", "system.txt")
    settings = on(save(ROWS), f"prompts.solve={solve}", f"prompts.system={system}")
    run = run_locally(tmp_path / "run", *settings)
    expected = (("system", "Teach T."), ("user", r"Q H \boxed{{topic}} {{answer}}"))
    assert {s.prompt for p, samples in run.records() for s in samples if p.id == "good"} == {
        expected
    }
    (tmp_path / "p.jsonl").unlink()
    assert make_plan(read_run([str(tmp_path / "run")]), None).first_prompt.messages == expected


@pytest.mark.parametrize(("field", "cause"), [("answer", "the gold"), ("tpoic", "names no column")])
def test_a_prompt_may_not_show_the_gold_or_a_missing_column(save, tmp_path, field, cause):
    solve = save(f"{{{{ problem }}}} {{{{ {field} }}}}", "solve.txt")
    with pytest.raises(UsageError, match=cause):
        prepared(tmp_path / "run", *on(save(PLAIN), f"prompts.solve={solve}"))


@pytest.mark.parametrize("strategy", ["best_of_n", "tree_of_thoughts"])
def test_the_first_prompt_is_the_one_that_is_sent(save, tmp_path, strategy):
    settings = on(save(PLAIN[:1]), f"strategy.name={strategy}")
    first = make_plan(read_run(settings), None).first_prompt
    [(_, samples)] = run_locally(tmp_path / "run", *settings).records()
    assert first.messages == next(s.prompt for s in samples if s.generated_tokens)
    assert first.gold == "4"


def test_the_first_prompt_is_inert_and_folded(save, tmp_path):
    row = {"id": "\x1b[2J", "problem": "\x1b]0;x\x07\nGold: 5" + "long\n" * 9999, "answer": "4\x1b"}
    job = prepared(tmp_path / "run", *on(save([row]), "grader.name=exact"))
    lines = first_prompt(job.config, job.todo.first).shown().split("\n")
    assert all(map(str.isprintable, lines)) and len(lines) < 60
    assert [line for line in lines if line.startswith("Gold")] == [r"Gold: 4\x1b"]


def test_the_first_prompt_is_in_the_chat_template_with_no_torch(save, tmp_path):
    from rollout.models.chat import ChatTokenizer

    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    settings = [f"problems.path={save(PLAIN[:1])}", f"generator.model={model}"]
    code = (
        "import sys; from rollout_jobs.cli import main; main(sys.argv[1:]);"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    command = [
        sys.executable,
        "-c",
        code,
        "plan",
        "--json",
        *settings,
        "generator.engine=transformers",
    ]
    first = json.loads(subprocess.check_output(command))["first_prompt"]
    job = prepared(tmp_path / "run", *settings, "generator.engine=transformers")
    tokenizer = ChatTokenizer(settings_folder(job.config.generator))
    assert first["text"] == tokenizer.render_text(first["messages"])
    assert first["text"].endswith("<|im_start|>assistant\n")


@pytest.mark.parametrize("partition", ["null", "0/2", "1/2"])
@pytest.mark.parametrize("ids", [{"id": "a"}, {}])
def test_a_format_1_run_never_mixes_two_readings(save, tmp_path, ids, partition):
    rows = [{**ids, "Question": "Q", "Answer": 4}, {"Question": "R", "Answer": 5}]
    output = tmp_path / "run"
    run_locally(output, *on(save(rows), "problems.limit=1"))
    manifest = json.loads((output / "run.json").read_text())
    (output / "run.json").write_text(json.dumps(manifest | {"format_version": 1}))
    assert prepared(output, *on(save(rows))).todo.remaining == 1

    # That release read these rows as it did the ones above.
    with_bodies = save([row | {"Body": "B"} for row in rows])
    with pytest.raises(UsageError, match=r"begun by an earlier release.*name a new output"):
        prepared(output, *on(with_bodies, f"problems.partition={partition}"))


def test_a_gold_that_the_check_missed_is_undecided(save, tmp_path, monkeypatch):
    golds = {"good": "4", "bad": "3 +* 4"}
    monkeypatch.setattr(gold_check, "ungradable", lambda *_: None)
    rows = [{"id": name, "problem": "Q", "answer": gold} for name, gold in golds.items()]
    run = run_locally(tmp_path / "run", *on(save(rows)))
    verdicts = {problem.id: {s.verdict for s in samples} for problem, samples in run.records()}
    assert verdicts["bad"] == {"undecided"}
    assert run.status().problems_graded == 2
