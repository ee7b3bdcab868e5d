import io
import os
import sys
import zipfile
from pathlib import Path

import pytest

from rollout.config.settings import read_settings
from rollout.errors import UsageError
from rollout.problems.rows import read_rows
from rollout_jobs.cli import main, parse
from rollout_jobs.submit import bundle as bundling
from rollout_jobs.submit.bundle import bundle
from tests.support.local import SIMULATED, simulate

ROW = '{"problem": "What is %d?", "gold": "1"}\n'
GRADER = "def grade(attempt):\n    return True\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A working directory that also holds what must not travel."""
    write(tmp_path / "project", {".env": "KEY=secret", "notes.py": "", "old/big.jsonl": ROW % 0})
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path / "project"
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in repr(vars(module).get("__spec__")):
            del sys.modules[name]


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def shipped(packed):
    return set(zipfile.ZipFile(io.BytesIO(packed.archive)).namelist()) if packed.archive else set()


def on_the_cluster(packed):
    """Move to the job's working directory, and give the options that it reads there."""
    zipfile.ZipFile(io.BytesIO(packed.archive)).extractall("../job")
    os.chdir("../job")
    return parse(packed.command)


def test_only_what_the_command_names_is_shipped():
    recipe = "prompts: {solve: ../prompts/solve.txt}\nproblems: {path: 'data/*.jsonl'}"
    needed = {"recipes/r.yaml": recipe, "prompts/solve.txt": "{{ problem }}"}
    needed |= {"data/a.jsonl": ROW % 1, "data/b.jsonl": ROW % 2}
    write(".", needed | {"data/c.csv": "", "prompts/unused.txt": "", ".gitignore": "data/"})
    packed = bundle(["run", "recipes/r.yaml", "output=s3://bucket/run"])
    assert shipped(packed) == set(needed)
    settings = read_settings(on_the_cluster(packed).settings)
    assert Path(settings["prompts"]["solve"]).read_text() == "{{ problem }}"
    assert len(list(read_rows(settings["problems"]["path"]))) == 2


@pytest.mark.parametrize(
    "path",
    ["../data", "../data/**/*.jsonl", "~/data", "{home}/data", "{home}/project/../data", "link"],
)
def test_inputs_from_anywhere_give_the_same_rows_in_the_same_order(path, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("../data", {"b.jsonl": ROW % 1, "a/z.jsonl": ROW % 2, "[c].jsonl": ROW % 3})
    os.symlink("../data", "link")
    path = path.format(home=tmp_path)
    here = [row.values for row in read_rows(path)]
    packed = bundle(["problems", path])
    (tmp_path / "data").rename(tmp_path / "gone")
    assert [row.values for row in read_rows(on_the_cluster(packed).path)] == here
    assert len(here) == 3


def test_a_recipe_elsewhere_keeps_its_prompts(tmp_path):
    recipe = f"prompts: {{solve: s.txt}}\nverifier: {{prompt: {tmp_path}/judge.txt}}"
    write(tmp_path, {"r/r.yaml": recipe, "r/s.txt": "solve", "judge.txt": "judge"})
    write(".", {"[system].txt": "system"})
    packed = bundle(["plan", "--json", f"{tmp_path}/r/r.yaml", "prompts.system=./[system].txt"])
    options = on_the_cluster(packed)
    settings = read_settings(options.settings)
    paths = [*settings["prompts"].values(), settings["verifier"]["prompt"]]
    assert [Path(path).read_text() for path in paths] == ["solve", "system", "judge"]
    assert options.json and not any(map(os.path.isabs, paths))


def test_a_users_modules_come_with_the_local_modules_that_they_import(tmp_path, monkeypatch):
    needed = {
        "mine/__init__.py": "from . import eager",
        "mine/eager.py": "import json, yaml, rollout.core.sample",
        "mine/deep/grading.py": "from ..eager import json\n" + GRADER + "    import lazy.part",
        "lazy/part.py": "from shared import thing\nimport missing\nimport mine.deep.grading",
    }
    write(".", needed | {"mine/unused.py": "", "mine/key.txt": "", "json.py": "shadowed"})
    write(tmp_path / "on_path", {"shared.py": "import editable"})
    write(tmp_path / "library", {"editable.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "on_path"))
    sys.path += [str(tmp_path / "on_path"), str(tmp_path / "library")]
    packed = bundle(["run", "grader.name=mine.deep.grading:grade"])
    assert shipped(packed) == {*needed, "shared.py"}


@pytest.mark.parametrize("package", [{}, {"actors/__init__.py": ""}])
def test_a_users_modules_named_jobs_and_actors_are_shipped(package):
    needed = {"jobs.py": "from actors.judge import grade", "actors/judge.py": GRADER} | package
    write(".", needed | {"actors/unused.py": ""})
    assert shipped(bundle(["run", "grader.name=jobs:grade"])) == set(needed)


def test_rollouts_own_modules_are_not_shipped():
    assert bundle(["run", "strategy.name=rollout.strategies.beam:beam"]).archive is None


def test_runs_and_models_stay_where_they_are_under_absolute_paths(project):
    write(".", {"mine.py": GRADER, "model/config.json": "{}"})
    simulate("runs/old", "problems.limit=1", "strategy.n=1")
    settings = ["output=runs/new", "reuse=runs/old", "problems.path=runs/old"]
    settings += ["generator.model=model", "generator.weights=./copy", "verifier.model=org/name"]
    packed = bundle(["plan", "--pilot", "runs/old", *settings])
    options = parse(packed.command)
    assert packed.archive is None
    assert options.pilot == f"{project}/runs/old"
    assert read_settings(options.settings) == {
        "output": f"{project}/runs/new",
        "reuse": f"{project}/runs/old",
        "problems": {"path": f"{project}/runs/old"},
        "generator": {"model": f"{project}/model", "weights": f"{project}/copy"},
        "verifier": {"model": "org/name"},
    }
    assert bundle(["status", "runs/old"]).command == ["status", f"{project}/runs/old"]


def test_the_paths_of_reports_and_policies_are_settled(project):
    report = parse(bundle(["report", "a", "s3://b/c", "--larger", "d", "--html=e.html"]).command)
    assert report.runs == [f"{project}/a", "s3://b/c"]
    assert (report.larger, report.html) == (f"{project}/d", f"{project}/e.html")
    assert parse(bundle(["fit", "a", "--to", "p.json"]).command).to == f"{project}/p.json"
    write(".", {"p.json": "{}"})
    applying = bundle(["run", "strategy.name=compute_optimal", "strategy.policy=p.json"])
    assert shipped(applying) == {"p.json"}
    assert bundle(["sweep", "strategy.bins=3"]).command == ["sweep", "strategy.bins=3"]


def test_revisiting_a_run_ships_the_modules_that_it_was_made_with():
    write(".", {"mine.py": "async def one(ctx, cfg):\n    return await ctx.sample(1)"})
    simulate("old", "problems.limit=1", "strategy.name=mine:one")
    assert shipped(bundle(["grade", "old", "output=new"])) == {"mine.py"}


@pytest.mark.parametrize("path", ["s3://bucket/p.jsonl", "/mnt/only/there.jsonl", "file://{big}"])
def test_paths_of_the_cluster_are_left_alone(path, project):
    command = ["run", "problems.path=" + path.format(big=project / "old/big.jsonl")]
    packed = bundle(command)
    assert (packed.command, packed.archive) == (command, None)


def test_the_same_files_make_the_same_bundle():
    first = bundle(["problems", "old/big.jsonl"])
    os.utime("old/big.jsonl", (1e9, 1e9))
    assert bundle(["problems", "./old/big.jsonl"]) == first


def test_partitions_of_one_output_are_different_jobs():
    def writes(*settings):
        return bundle(["run", *SIMULATED, *settings]).writes

    assert writes("output=out") == writes("output=./out/", "generator.max_replicas=2")
    assert writes("output=out", "problems.partition=0/2") != writes(
        "output=out", "problems.partition=1/2"
    )


def test_a_large_input_is_refused_unread():
    os.truncate("old/big.jsonl", bundling.MAX_BYTES * 1000)
    with pytest.raises(UsageError, match=r"at most 64 MiB.*s3://.*big\.jsonl"):
        bundle(["run", "problems.path=old"])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "needs a command"),
        ("submit run", "needs a command"),
        ("run generator.temprature=1", 'did you mean "generator.temperature"'),
        ("run generator.engine=vlm", 'did you mean "vllm"'),
        ("run verifier.format=qwen_pmr", 'did you mean "qwen_prm"'),
        ("run grader.name=mth", 'did you mean "math"'),
        ("run grader.name=absent:grade", "cannot load"),
        ("run absent.yaml", "cannot read the recipe"),
        ("run problems.path=absent.jsonl", "problems.path: absent.jsonl: no such file"),
        ("run problems.path=absent/*.jsonl", "holds no file"),
        ("run prompts.solve=absent.txt", "prompts.solve: absent.txt: no such file"),
        ("run output=s3://key:hunter2@bucket/run", "password"),
        ("problems https://127.0.0.1/p.jsonl?signature=hunter2", "password or a query"),
        ("run generator.engine_args.hf_token=hunter2", "a secret"),
    ],
)
def test_what_cannot_work_is_refused_here(command, message):
    with pytest.raises(UsageError, match=message) as refusal:
        bundle(command.split())
    assert "hunter2" not in str(refusal.value)


def test_an_export_and_a_training_take_their_files_along(tmp_path):
    run, held_out = simulate(tmp_path / "run", "problems.limit=20"), "../held_out.jsonl"
    write(".", {held_out: ROW % 1, "again.txt": "Again."})
    export = ["export", "../run", "--format", "revision", "--to", "data", "--validation", "0.5"]
    export += ["--exclude", held_out, "--revise-prompt", "again.txt"]
    assert main(export) == 0
    training = bundle(["train", "data=data", "model=./base", "output=out"])
    assert shipped(training) == {"data/README.md", "data/train.parquet", "data/validation.parquet"}
    assert {f"model={Path.cwd()}/base", f"output={Path.cwd()}/out"} < set(training.command)
    loop = bundle(["self-train", "method=star", "validation.path=old/big.jsonl", "output=out"])
    assert shipped(loop) == {"old/big.jsonl"}
    with pytest.raises(UsageError, match=r'did you mean "training\.epochs"'):
        bundle(["train", "epochs=2"])

    options = on_the_cluster(bundle(export))
    assert (*options.runs, options.to) == (run.path, str(tmp_path / "project/data"))
    assert [Path(path).read_text() for path in (*options.exclude, options.revise_prompt)] == [
        ROW % 1,
        "Again.",
    ]
