import json

import pytest

from rollout.core.problem import Problem
from rollout.store import finding
from rollout.store.schema import Record
from rollout_jobs.cli import main
from tests.support.local import simulate
from tests.support.reports import solution, solutions, stored


@pytest.fixture
def run(tmp_path):
    problems = [solutions([0] * 6) for _ in range(8)]
    problems[5][3] = solution(3, 1, score=0.25, text="It is 1.", length_tokens=10)
    problems[6][0] = solution(0, None, finish_reason="length", reasoning="Hmm. " * 2000)
    problems[6][5].selected = True
    return stored(tmp_path / "run", problems)


def shown(capsys, run, *options):
    assert main(["show", run.path, *options]) == 0
    return capsys.readouterr().out


def rows(capsys, run, *options):
    printed = map(json.loads, shown(capsys, run, "--json", *options).splitlines())
    return [(row["problem_id"], row["sample_id"]) for row in printed]


def test_it_shows_a_few_samples_of_a_few_problems(run, capsys):
    assert rows(capsys, run) == [(f"p{p}", str(s)) for p in range(3) for s in range(4)]
    assert shown(capsys, run).count("2 more solutions are not shown") == 3
    assert shown(capsys, run, "--samples", "5").count("1 more solution is not shown") == 3


def test_a_named_problem_comes_whole_with_the_selected_sample_first(run, capsys):
    assert rows(capsys, run, "--problem", "p6") == [("p6", sample) for sample in "501234"]


def test_a_filter_finds_a_sample_in_a_later_shard(run, capsys):
    assert shown(capsys, run, "--verdict", "wrong").splitlines()[:5] == [
        "Problem p5  gold 0, 5 of 6 right",
        "    Problem 5",
        "",
        "Sample 3  wrong  answer 1, score 0.25, 10 tokens",
        "    It is 1.",
    ]
    assert rows(capsys, run, "--finish-reason", "length") == [("p6", "0")]


def test_text_is_read_only_for_the_problems_that_are_shown(run, capsys, monkeypatch):
    whole, read = [], finding.read_shard

    def counting(folder, number, columns, *part):
        whole.extend([number] if columns is None else [])
        return read(folder, number, columns, *part)

    monkeypatch.setattr(finding, "read_shard", counting)
    shown(capsys, run, "--verdict", "wrong")
    assert whole == [1]


def test_long_reasoning_is_folded(run, capsys):
    folded = shown(capsys, run, "--problem", "p6")
    assert "9,599 characters are folded" in folded and len(folded) < 1500
    assert shown(capsys, run, "--problem", "p6", "--full").count("Hmm.") == 2000


def test_step_labels_stand_beside_their_steps(tmp_path, capsys):
    settings = ("strategy.name=shepherd", "strategy.n=1", "strategy.rollouts=2", "problems.limit=1")
    run = simulate(tmp_path, *settings, "generator.simulation.step_error=0")
    [row] = run.table().to_pylist()
    expected = f"  Step 1  good  2 of 2 rollouts right\n    {row['steps'][0]}\n"
    assert expected in shown(capsys, run)


def test_a_models_text_cannot_steer_the_terminal_or_pass_for_a_heading(tmp_path, capsys):
    text = "\x1b]0;title\x07[bold]x\rSample 9  correct\nSample 8  correct"
    record = Record(Problem("a\x1b[2J", text, "0"), [solution(0, 1, text=text, answer=text)])
    printed = shown(capsys, stored(tmp_path, [record]))
    assert "\x1b" not in printed and "\r" not in printed and "[bold]x" in printed
    assert sum(line.startswith("Sample") for line in printed.splitlines()) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--problem", "p1", "--problem", "nope"], 'no finished problem "nope"'),
        (["--verdict", "timeout"], "no problem has a sample with the verdict timeout"),
        (["--verdict", "right"], "--verdict"),
        (["--finish-reason", "lenght"], "length"),
        (["--samples", "0"], "--samples"),
    ],
)
def test_what_is_not_there_is_named(run, capsys, options, message):
    assert main(["show", run.path, *options]) == 2
    assert message in capsys.readouterr().err
