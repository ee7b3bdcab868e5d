"""Shipped recipes by name, the help on keys, and what `reuse` spares."""

import io
import json
import zipfile
from pathlib import Path

import pytest

import rollout
from rollout.config.recipes import shipped
from rollout.config.settings import read_settings
from rollout.errors import UsageError
from rollout.strategies import STRATEGIES
from rollout_jobs.cli import main
from rollout_jobs.submit.bundle import bundle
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


@pytest.mark.parametrize(
    ("earlier", "reused"),
    [
        (["strategy.name=quota", "strategy.n=1"], 3),
        (["strategy.name=shepherd", "strategy.n=2", "strategy.rollouts=1"], 0),
        (["strategy.name=beam", "verifier.engine=simulated"], 0),
        (["prompts.system=system.txt"], 0),
    ],
)
def test_the_plan_counts_only_what_a_run_does_reuse(tmp_path, capsys, earlier, reused):
    (tmp_path / "system.txt").write_text("Be brief.")
    first = simulate(tmp_path / "first", "problems.limit=3", *earlier)
    more = ("problems.limit=3", "strategy.n=4", f"reuse={first.path}")
    assert main(["plan", *SIMULATED, *more, "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    served = simulate(tmp_path / "second", *more).status().replica_requests["generator"]
    assert (plan["reused"], plan["max_requests"]) == (reused, sum(served))


@pytest.mark.parametrize("command", ["run", "plan"])
def test_a_training_recipe_names_its_command(command, capsys):
    takers = {"train/prm": "train", "loop/train": "train", "self_train/star": "self-train"}
    for name, taker in takers.items():
        assert main([command, name]) == 2
        assert f"is a recipe for `rollout {taker}`" in capsys.readouterr().err


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_strategys_recipe_has_problems_of_its_own(name):
    assert read_settings([name])["problems"]["path"] == "builtin:arithmetic"


@pytest.mark.parametrize("name", ["code", "demo", "game24", "adaptive_judge"])
def test_submit_ships_a_named_recipe_with_all_that_it_reads(name, tmp_path, monkeypatch):
    packed = bundle(["run", name])
    zipfile.ZipFile(io.BytesIO(packed.archive)).extractall(tmp_path / "job")
    monkeypatch.chdir(tmp_path / "job")
    settings = read_settings(packed.command[1:])
    files = [*settings.get("prompts", {}).values(), settings.get("verifier", {}).get("prompt")]
    files += [packed.command[1], settings["problems"]["path"].removeprefix("builtin:arithmetic")]
    assert all((tmp_path / "job") in Path(f).resolve(True).parents for f in filter(None, files))


def test_a_session_takes_a_recipe_by_name():
    settings = ("generator.engine=simulated", "strategy.n=2")
    with rollout.Session(
        "best_by_judge", *settings, "verifier=null", "strategy.select=auto", local=True
    ) as session:
        assert session.solve().status().problems_done == 6
