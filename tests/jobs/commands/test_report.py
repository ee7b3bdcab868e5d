import csv
import json
from xml.etree import ElementTree

import pytest

from rollout.store.imported import Declared
from rollout_jobs.cli import main
from tests.support.reports import imported, solution, solutions, stored, write_rows


def as_json(capsys, *arguments):
    assert main(["report", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def accuracies(capsys, run):
    return {(p["method"], p["n"]): p["accuracy"] for p in as_json(capsys, run.path)["curves"]}


@pytest.fixture
def run(tmp_path):
    pools = [solutions([0, 1, 1, 0], [0.9, 0.1, 0.2, 0.3]), solutions([1, 1, 0, 2], [0.5] * 4)]
    return stored(tmp_path / "run", pools)


def test_tables_page_and_json_give_the_same_numbers(run, capsys):
    [point] = [p for p in as_json(capsys, run.path)["curves"] if p["method"] == "pass"][1:2]
    assert (point["run"], point["n"], point["tokens"]) == (run.path, 2, 20)
    assert point["accuracy"] == pytest.approx((5 / 6 + 1 / 2) / 2)
    assert main(["report", run.path, f"{run.path}/", "--full"]) == 0
    for text in (capsys.readouterr().out, run.folder.read("report.html").decode()):
        assert "66.7%" in text and "2 problems, 0 failed, 0.0% of samples unscored" in text
        assert "oracle bins" in text and "simulated" not in text


def test_the_plot_is_written_by_itself(run, tmp_path, capsys):
    options = ["--axis", "flops", "--parameters", "generator=1B", "--methods", "pass,weighted"]
    as_json(capsys, run.path, "--svg", tmp_path / "a/plot.svg", *options)
    texts = " ".join(ElementTree.parse(tmp_path / "a/plot.svg").getroot().itertext())
    assert "FLOPs per problem" in texts and "pass@k" in texts and "majority" not in texts
    assert "1 left out, as their cost is not known" in texts


def test_a_comparison_with_a_larger_model_is_printed(run, tmp_path, capsys):
    big = stored(tmp_path / "big", [solutions([0]), solutions([1])])
    sizes = ("generator=1B", "verifier=1B", f"{big.path}:generator=2B")
    assert (
        main(["report", run.path, "--larger", big.path, *(f"--parameters={s}" for s in sizes)]) == 0
    )
    printed = capsys.readouterr().out
    assert "big gets 50.0%" in printed and "4*" in printed and "over" in printed


def test_a_run_with_no_gold_has_a_page_and_no_accuracy(tmp_path, capsys):
    run = stored(tmp_path, [[solution(0, 0, verdict="no_gold", correct=None, text="Hello")]])
    report = as_json(capsys, run.path)
    assert (report["problems"], report["curves"]) == (0, [])
    assert "Hello" in run.folder.read("report.html").decode()


def test_a_run_that_cannot_be_written_to_still_gets_its_tables(run, tmp_path, capsys):
    (tmp_path / "run/report.html").mkdir()
    assert main(["report", run.path]) == 0
    printed = capsys.readouterr()
    assert "majority vote" in printed.out and "--html" in printed.err


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["missing"], "there is no run here"),
        (["--html", "run/run.json"], "does not end in .html"),
        (["--html", "run/run.json/a.html"], "run.json"),
        (["--n", "0"], "--n: must be at least 1"),
        (["--n", "3,5"], "n=5"),
        (["--methods", "majorty"], 'did you mean "majority"'),
        (["--methods", "selected"], "no run has a curve for selected"),
        (["--svg", "a.svg", "--axis", "flops"], "the flops are not known"),
        (["--inference-ratio", "2"], "needs --larger"),
        (["--problems", "5000"], "from 0 to 1,000"),
    ],
)
def test_bad_usage_is_named(run, tmp_path, monkeypatch, capsys, options, said):
    monkeypatch.chdir(tmp_path)
    assert main(["report", "run", *options]) == 2
    printed = capsys.readouterr()
    assert said in printed.err and not printed.out


def differences(run, recorded):
    """The samples whose verdict is not the recorded one, as ours, by problem."""
    found = {}
    for problem, samples in run.records(["correct"]):
        for sample, theirs in zip(samples, recorded[problem.id], strict=True):
            if sample.correct != bool(theirs):
                found.setdefault(problem.id, {})[sample.id] = sample.correct
    return found


def test_the_game_of_24_figures_of_yao_et_al(data, tmp_path, capsys):
    table = csv.DictReader((data / "game24/24.csv").read_text().splitlines())
    puzzles = [row["Puzzles"] for row in table]
    logs = json.loads((data / "game24/cot_100.json").read_text())
    rows = [{"id": r["idx"], "problem": puzzles[r["idx"]], "completions": r["ys"]} for r in logs]
    # The logs have no finish reasons, and many end without an answer.
    file = write_rows(tmp_path / "24.jsonl", rows)
    run = imported(
        file, tmp_path / "run", "grader.name=game24", declared=Declared(all_finished=True)
    )
    assert differences(run, {str(r["idx"]): [i["r"] for i in r["infos"]] for r in logs}) == {}
    found = accuracies(capsys, run)
    assert (f"{found['pass', 1]:.1%}", found["pass", 100]) == ("4.0%", 0.49)


def test_the_reward_model_figures_of_qwen(data, tmp_path, capsys):
    """The recorded verdicts give vote 93, best-of-8 94 and any correct 96. Nine of them are wrong.

    Problem 3: all eight samples say 4:30 p.m., as the gold does, but the recording grader had
    reduced the gold to "4:30p..". That adds one to each figure. Problem 72: the last sample says
    10000, and the gold is 10{,}000. It has the top score and is outvoted, so it adds one to
    best-of-8 and to any correct.
    """
    file = data / "scored/qwen_math_rm8.jsonl"
    settings = ("problems.gold_column=answer", "problems.id_column=idx")
    run = imported(file, tmp_path / "run", *settings, completions="response", scores="pred_score")
    rows = map(json.loads, file.read_text().splitlines())
    recorded = {str(row["idx"]): row["score"] for row in rows}
    assert differences(run, recorded) == {"3": dict.fromkeys("01234567", True), "72": {"7": True}}
    methods = ("majority", "best_of_n", "pass")
    found = accuracies(capsys, run)
    assert [found[method, 8] for method in methods] == [0.94, 0.96, 0.98]

    records = list(run.records())
    for problem, samples in records:
        for sample, theirs in zip(samples, recorded[problem.id], strict=True):
            sample.correct = theirs
    found = accuracies(capsys, stored(tmp_path / "as recorded", records))
    assert [found[method, 8] for method in methods] == [0.93, 0.94, 0.96]
