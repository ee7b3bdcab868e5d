"""Shipped recipes by name, the help on keys, and what `reuse` spares."""

import json

import pytest

from rollout.config.recipes import shipped
from rollout.config.settings import read_settings
from rollout.errors import UsageError
from rollout_jobs.cli import main
from tests.support.cluster import ROOT
from tests.support.local import SIMULATED, prepared, simulate


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", shipped())
def test_a_recipe_is_found_by_name_with_its_files(name):
    settings = read_settings([name])
    assert settings == read_settings([str(ROOT.resolve() / f"configs/{name}.yaml")])
    path = settings.get("problems", {}).get("path", "builtin:")
    assert ":" in path or (ROOT / "configs") in (ROOT / path).parents


def test_a_file_of_that_name_comes_first_and_a_typing_error_is_named(tmp_path):
    (tmp_path / "beam").write_text("seed: 5")
    assert read_settings(["beam"]) == {"seed": "5"}
    with pytest.raises(UsageError, match='did you mean "shepherd"'):
        read_settings(["shepard"])


def test_problems_in_the_working_folder_come_before_those_beside_a_recipe(tmp_path):
    (tmp_path / "my").mkdir()
    (tmp_path / "my/recipe.yaml").write_text("problems: {path: p.jsonl}")
    for folder in ("my/", ""):
        (tmp_path / f"{folder}p.jsonl").touch()
        assert read_settings(["my/recipe.yaml"])["problems"]["path"] == f"{folder}p.jsonl"


def test_help_lists_recipes_and_keys(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    words = capsys.readouterr().out.split()
    assert {"beam", "train/prm", "temperature=0.7", "right=1", "gpu_hours"} <= set(words)


def test_a_larger_n_points_to_reuse_and_the_plan_leaves_out_what_is_reused(tmp_path, capsys):
    common = ("problems.limit=5", "generator.max_tokens=100")
    first = simulate(tmp_path / "first", *common, "strategy.n=3")
    with pytest.raises(UsageError, match=f"reuse={first.path} output=NEW"):
        prepared(first.path, *SIMULATED, *common, "strategy.n=8")
    with pytest.raises(UsageError) as refusal:
        prepared(first.path, *SIMULATED, *common, "strategy.n=8", "seed=1")
    assert "reuse" not in str(refusal.value).replace(str(tmp_path), "")

    more = (*common, "problems.limit=7", "strategy.n=8", f"reuse={first.path}")
    assert main(["plan", *SIMULATED, *more, "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert (plan["reused"], plan["max_requests"], plan["max_generated_tokens"]) == (15, 41, 4100)
    served = simulate(tmp_path / "second", *more).status().replica_requests["generator"]
    assert sum(served) == plan["max_requests"]
