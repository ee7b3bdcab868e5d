"""Step labels for reasoning models, from the run's defaults to the verifier that they train."""

import json
import random
import shutil
from dataclasses import replace

import pytest

from rollout.config.settings import read_settings
from rollout.core.boxes import last_box
from rollout.core.problem import Solution
from rollout.core.reasoning import FAMILIES, Parts, in_tags, is_thinking, split_reasoning
from rollout.core.steps import StepRule
from rollout.errors import UsageError
from rollout.runs.plan import make_plan
from rollout.runs.prepare import prepare, read_run
from rollout.runs.rescore import prepare_revisit
from rollout.store.run import Run
from rollout.strategies.shepherd import MAX_STEPS, ShepherdConfig
from tests.store.write_fixture import RUNS
from tests.support.exports import exported
from tests.support.local import SIMULATED, execute, prepared, rows, simulate
from tests.support.reports import write_rows
from tests.support.scripted import PROBLEM, boxed, cut_off, solve

SHEPHERD = ("strategy.name=shepherd", "strategy.n=2", "strategy.rollouts=2")
THINKS = ("generator.simulation.thinking_tokens=3000", "problems.limit=3")
RULE = StepRule(**ShepherdConfig().step_defaults())
ONE = (*SHEPHERD, "strategy.n=1", "steps.reasoning=true", "steps.join_answer=true")
RIGHT, WRONG = boxed(7), boxed(9)


def run(output, *settings):
    """As the command does, which takes defaults from a run that is the input."""
    assert execute(prepare(read_run([*settings, f"output={output}"]))) is None
    return Run(output)


def requests(run):
    return sum(run.status().replica_requests["generator"])


def assert_thinking_is_labelled(row):
    assert 1 < len(row["steps"]) == len(row["step_labels"]) <= MAX_STEPS
    assert all(step in row["reasoning"] for step in row["steps"][:-1])
    assert row["steps"][-1].endswith(row["text"].strip())


@pytest.mark.parametrize(
    "more",
    [
        (),
        ("completer.model=other",),
        ("strategy.search=binary",),
        ("strategy.search=omega", "strategy.searches=6", "strategy.skip_uniform=false"),
    ],
)
def test_the_default_labels_the_thinking_within_the_plan(tmp_path, more):
    settings = (*SHEPHERD, *THINKS, *more)
    plan = make_plan(read_run([*SIMULATED, *settings, "generator.max_tokens=3100"]), None)
    labelled = simulate(tmp_path, *settings, "generator.max_tokens=3100")
    for row in rows(labelled):
        assert_thinking_is_labelled(row)
    assert any(None not in row["step_labels"] for row in rows(labelled))
    assert ("rollout" in {row["origin"] for row in rows(labelled)}) == (
        "strategy.search=omega" in more
    )
    assert plan.steps_assumed is None
    served = labelled.status().replica_requests
    assert 6 < sum(served["generator"] + served.get("completer", [])) <= plan.max_requests
    assert labelled.status().generated_tokens <= plan.max_generated_tokens


def test_no_prefix_of_a_real_trace_holds_its_answer(data):
    lines = (data / "traces/qwen3_8b.jsonl").read_text().splitlines()
    traces = [text for line in lines for text in json.loads(line)["completions"]]
    assert len(traces) == 120
    for text in traces:
        steps = RULE.split(text)
        assert 1 < len(steps) <= MAX_STEPS
        prefix = text[: steps[-2].end]
        assert is_thinking(prefix, False)
        assert last_box(prefix) is None
        whole = "".join(part or "" for part in split_reasoning(text))
        assert "".join("".join(step.text for step in steps).split()) == "".join(whole.split())


@pytest.mark.parametrize("family", FAMILIES)
def test_no_prefix_holds_all_the_thinking_in_any_family(family):
    draw = random.Random(family)
    for _ in range(30):
        thoughts = [f"thought {i}." for i in range(draw.randint(1, 40))]
        response = "\n\n".join(["so"] * draw.randint(1, 30))
        opened = draw.random() < 0.5
        text = in_tags(Parts("\n\n".join(thoughts), response), FAMILIES[family], opened)
        steps = RULE.split(text, opened)
        assert len(steps) == min(len(thoughts), MAX_STEPS)
        assert thoughts[-1] in steps[-1].text
        assert steps[-1].text.endswith(response)


def test_an_output_with_no_thinking_keeps_its_steps():
    text = f"a\n\n{RIGHT}\n\nb"
    assert RULE.split(text) == StepRule().split(text)
    assert [step.text for step in RULE.split(f"<think>\n\n</think>\n\n{text}")] == ["a", RIGHT, "b"]


def test_reasoning_false_labels_the_response_alone(tmp_path):
    for row in rows(simulate(tmp_path, *SHEPHERD, *THINKS, "steps.reasoning=false")):
        assert row["steps"] == row["text"].split("\n\n")


def test_a_runs_solutions_have_their_thinking_labelled_and_the_defaults_go_no_further(tmp_path):
    simulate(tmp_path / "a", *THINKS, "strategy.n=1", "steps.min_characters=2")
    model = ("generator.engine=simulated", THINKS[0])
    labelled = run(tmp_path / "b", *SHEPHERD, *model, f"problems.path={tmp_path / 'a'}")
    for row in rows(labelled):
        assert row["origin"] == "supplied"
        assert_thinking_is_labelled(row)
    later = prepare(read_run([*model, f"problems.path={tmp_path}/b", f"output={tmp_path}/c"]))
    assert later.config.steps == StepRule(min_characters=2)


@pytest.mark.parametrize("column", ["solutions_column", "steps_column"])
def test_the_plan_bounds_a_long_supplied_solution(tmp_path, column):
    steps = [f"step {i}" for i in range(50)] + [RIGHT]
    given = steps if column == "steps_column" else "\n\n".join(steps)
    path = write_rows(tmp_path / "in.jsonl", [{"problem": "What?", "answer": "7", "given": given}])
    settings = (*SIMULATED, *SHEPHERD, f"problems.path={path}", f"problems.{column}=given")
    labelled = run(tmp_path / "run", *settings)
    assert len(rows(labelled)[0]["steps"]) == (51 if column == "steps_column" else MAX_STEPS)
    assert requests(labelled) + 3 == make_plan(read_run(settings), None).max_requests


@pytest.mark.parametrize("from_folder", [True, False])
def test_a_run_of_format_1_goes_on_labelling_the_response(tmp_path, from_folder):
    path = shutil.copytree(RUNS / "format-1-shepherd", tmp_path / "run")
    begun = (*SIMULATED, *SHEPHERD[:2], "generator.simulation.thinking_tokens=20")
    run(path, *((str(path),) if from_folder else begun), "problems.limit=14")
    assert len(rows(Run(path))) == 28
    assert all(row["steps"] == row["text"].split("\n\n") for row in rows(Run(path)))


@pytest.mark.parametrize("from_folder", [True, False])
def test_a_resume_keeps_the_defaults(tmp_path, from_folder):
    begun = (*SIMULATED, *SHEPHERD, *THINKS)
    run(tmp_path, *begun, "problems.limit=1")
    resumed = run(tmp_path, *((str(tmp_path),) if from_folder else begun), "problems.limit=2")
    assert len(rows(resumed)) == 4
    for row in rows(resumed):
        assert_thinking_is_labelled(row)


@pytest.mark.parametrize("reply", ["", " \n", "and then"])
@pytest.mark.parametrize("search", ["all", "binary", "omega"])
def test_empty_rollouts_give_no_label(search, reply):
    says = {"0": f"<think>\na\n\nb\n</think>\n\n{WRONG}", "0.1.0": reply, "0.1.1": reply}
    row = solve(*ONE, f"strategy.search={search}", says=says).rows["0"]
    assert (row.step_labels, row.step_ungraded) == ([None, False], [2, 0])
    assert row.step_values == [None, 0]


def test_an_empty_rollout_is_not_graded_on_its_prefix():
    says = {"0": f"Try {WRONG}\n\nNo: {RIGHT}", "0.1.0": "", "0.1.1": ""}
    assert solve(*ONE, says=says).rows["0"].step_labels == [None, True]


def test_a_solution_with_no_response_is_not_searched_or_labelled():
    outcome = solve(*ONE, "strategy.search=binary", says={"0": "<think>\na\n\nb"})
    assert outcome.rows["0"].step_labels == [None, None]


@pytest.mark.parametrize("supplied", [True, False])
def test_a_completer_that_does_not_think_is_graded_on_what_it_adds(supplied):
    text = f"<think>\na\n\nb\n</think>\n\n{WRONG}"
    says = {"0": text, "0.1.0": f"So {RIGHT}", "0.1.1": f"So {WRONG}"}
    problem = replace(PROBLEM, solutions=(Solution(text),) * supplied)
    outcome = solve(
        *ONE, "completer.model=plain", "strategy.advantages=false", says=says, problem=problem
    )
    assert outcome.rows["0"].step_values == [0.5, 0]


def test_a_problem_that_nothing_finishes_costs_one_steps_rollouts():
    says = {"0": cut_off("<think>\na\n\nb\n\nc\n\nd"), "0.1.0": cut_off("e"), "0.1.1": cut_off("f")}
    row = solve(*ONE, says=says).rows["0"]
    assert (row.step_labels, row.notes) == ([None] * 4, ("gave_up",))


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("generator.max_tokens=200", "were cut off, so steps get no labels; raise generator.max"),
        ("completer.max_tokens=200", "were cut off, so steps get no labels; raise completer.max"),
        ("completer.stop=[/think]", "were empty or could not be graded"),
    ],
)
def test_a_run_in_which_no_rollout_finishes_stops_early(tmp_path, setting, said):
    thinks = ("generator.simulation.thinking_tokens=400", "generator.max_requests=8")
    # The driver hears of problems four times a second, and an instant model could finish them all.
    pace = ("generator.simulation.token_seconds=0.0002", "problems.limit=300")
    job = prepared(tmp_path, *SIMULATED, *SHEPHERD, *thinks, *pace, setting)
    assert said in execute(job)
    status = Run(tmp_path).status()
    assert status.state == "stopped"
    assert status.problems_done < 150
    assert all(set(row["step_labels"][:-1]) == {None} for row in rows(Run(tmp_path)))


def test_a_trained_verifier_reads_the_steps_that_were_labelled(tmp_path):
    from tests.support.toy import byte_model, train_here

    thinks = ("generator.simulation.thinking_tokens=140", "problems.limit=2")
    labelled = simulate(tmp_path / "labels", *SHEPHERD, *thinks, "steps.max_count=2")
    steps = sorted(row["steps"] for row in rows(labelled))
    written, _ = exported(labelled, tmp_path / "data", "stepwise")
    assert sorted(row["completions"] for row in written) == steps
    texts, _ = exported(labelled, tmp_path / "text", "math_shepherd")
    assert [row["input"].count("ки") for row in texts] == [2] * 4
    base = byte_model(tmp_path / "base")
    train_here(tmp_path / "prm", base, tmp_path / "data", "training.steps=1", "probe_rows=0")

    verifier = (f"verifier.model={tmp_path}/prm", "verifier.engine=transformers", "verifier.gpus=0")
    scored = simulate(tmp_path / "scored", "strategy.n=2", *thinks, *verifier)
    assert sorted(row["steps"] for row in rows(scored)) == steps
    assert [len(row["step_scores"]) for row in rows(scored)] == [2] * 4

    again = read_settings([*verifier, f"output={tmp_path}/again"])
    prepare_revisit(labelled, "score", again)
    with pytest.raises(UsageError, match=r"steps\.max_count=2 steps\.reasoning=true"):
        prepare_revisit(simulate(tmp_path / "plain", *thinks), "score", again)
    with pytest.raises(UsageError, match="a search cannot"):
        prepared(tmp_path / "beam", *SIMULATED, *thinks, *verifier, "strategy.name=beam")
