import json

from rollout_jobs.cli import main
from tests.support.local import SIMULATED, simulate


def test_a_judges_tokens_are_shown_and_projected(tmp_path, capsys):
    judged = ("grader.name=judge", "judge.engine=simulated", "strategy.n=1")
    run = simulate(tmp_path, *judged, "problems.limit=2")
    table = run.table()
    read, written = (sum(table[f"judge_{k}_tokens"].to_pylist()) for k in ("prompt", "generated"))
    assert read > written > 0
    assert main(["status", run.path]) == 0
    assert f"{written:,} generated, {read:,} read" in capsys.readouterr().out

    plan = ["plan", *SIMULATED, *judged, "problems.limit=20", "--pilot", run.path]
    assert main(plan) == 0
    assert f"{10 * written:,} tokens generated, {10 * read:,} read" in capsys.readouterr().out
    assert main([*plan, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["projection"]["judge_prompt_tokens"] == 10 * read
