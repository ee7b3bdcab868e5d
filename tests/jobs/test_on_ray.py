"""The `rollout` command on real Ray."""

import json
import re
import signal
import subprocess
import sys

import datasets
import duckdb
import psutil

from rollout.store.run import Run
from tests.support.cluster import (
    ROOT,
    descendants,
    finish,
    kill_tree,
    rollout,
    start_rollout,
    user_environment,
    wait_until,
)
from tests.support.local import SIMULATED, rows, simulate
from tests.support.loopback import LOOPBACK, addresses_used
from tests.support.models import SMALL_MODEL
from tests.support.s3 import SECRET
from tests.support.watched import served, watched

SLOWLY = ("generator.simulation.token_seconds=0.02", "generator.max_requests=8")


def has_shards(folder):
    return lambda: any(folder.glob("samples/*.parquet"))


def test_a_real_model_solves_and_judges_into_s3_on_a_ray_of_its_own(s3_url, tmp_path):
    models = (f"generator.model={SMALL_MODEL}", f"verifier.model={SMALL_MODEL}")
    sizes = ("problems.limit=2", "strategy.n=3", "generator.max_tokens=24")
    done = rollout("run", "problems.path=builtin:arithmetic", *models, *sizes, f"output={s3_url}")
    assert done.returncode == 0, done.stderr
    assert "weighted vote" in done.stdout
    run = Run(s3_url)
    assert len({row["text"] for row in rows(run)}) == 6
    assert all(0 < row["score"] < 1 for row in rows(run))
    assert re.fullmatch("[0-9a-f]{40}", run.config["generator"]["revision"])
    assert run.manifest.parameters == {"generator": 134_515_008, "verifier": 134_515_008}
    assert SECRET not in done.stdout + done.stderr + run.folder.read("run.json").decode()
    files = f"{s3_url}/samples/*.parquet"
    loaded = datasets.load_dataset("parquet", data_files=files, cache_dir=str(tmp_path))["train"]
    assert sorted(loaded["text"]) == sorted(row["text"] for row in rows(run))


def test_a_local_run_connects_to_nothing_beyond_loopback(tmp_path):
    from rollout.config.model import ModelConfig
    from rollout.models.files import fetch

    model = f"generator.model={fetch(ModelConfig(SMALL_MODEL))}"
    run = ["run", "problems.path=builtin:arithmetic", "problems.limit=1", model]
    run += ["strategy.n=1", "generator.max_tokens=4", "output=run"]
    assert addresses_used(tmp_path, *run) <= LOOPBACK


def test_two_replicas_share_the_work_and_one_gpu(head, tmp_path):
    settings = (*SIMULATED, *watched(tmp_path / "logs"), *SLOWLY, "problems.limit=24")
    replicas = ("generator.min_replicas=2", "generator.gpus=0.5")
    done = rollout("run", *settings, *replicas, f"output={tmp_path / 'run'}", env=head.env)
    assert done.returncode == 0, done.stderr
    first, second = served(tmp_path / "logs").values()
    assert len({seed for _, seed, _ in first + second}) == len(first + second) == 24 * 8
    assert len({gpu for _, _, gpu in first + second} - {"-"}) == 1
    assert sorted(Run(tmp_path / "run").status().replica_requests["generator"]) == sorted(
        map(len, (first, second))
    )
    assert duckdb.sql(f"select count(*) from '{tmp_path}/run/samples/*.parquet'").fetchall() == [
        (192,)
    ]
    wait_until(lambda: not descendants(head.pid, "ray::Replica"), timeout=20)


def test_more_gpus_than_the_cluster_has_is_an_error(head, tmp_path):
    done = rollout("run", *SIMULATED, "generator.gpus=4", f"output={tmp_path}/run", env=head.env)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    [message] = re.findall("^rollout: .*", done.stderr, re.MULTILINE)
    assert message.startswith("rollout: the run needs more GPUs (generator: 1 x 4)")
    assert "Traceback" not in done.stderr


def test_kill_9_of_a_replica_and_the_driver_loses_nothing_with_long_thinking(tmp_path):
    thinking = ("generator.simulation.thinking_tokens=32000", "strategy.n=2", "problems.limit=40")
    pace = ("generator.simulation.token_seconds=0.00003", "generator.max_requests=4")
    command = ("run", *SIMULATED, *thinking, *pace, f"output={tmp_path / 'run'}")
    driver = start_rollout(*command)
    wait_until(has_shards(tmp_path / "run"))
    for replica in descendants(driver.pid, "ray::Replica"):
        replica.kill()
    before = Run(tmp_path / "run").status().problems_done
    wait_until(lambda: Run(tmp_path / "run").status().problems_done > before + 6)
    actors = descendants(driver.pid, "ray::Replica") + descendants(driver.pid, "ray::Scheduler")
    its_ray = descendants(driver.pid)
    driver.kill()
    assert psutil.wait_procs(actors, timeout=20)[1] == []
    for process in its_ray:  # Ray's two agents would linger for a minute.
        kill_tree(process.pid)
    finish(driver)
    assert Run(tmp_path / "run").status().problems_done < 40

    assert rollout(*command, "generator.simulation.token_seconds=0").returncode == 0
    resumed = rows(Run(tmp_path / "run"))
    assert resumed == rows(simulate(tmp_path / "calm", *thinking))
    assert all(len(row["reasoning"].split()) == 32_000 and row["answer"] for row in resumed)


def test_ctrl_c_commits_what_is_finished_and_says_how_to_resume(head, tmp_path):
    driver = start_rollout("run", *SIMULATED, *SLOWLY, f"output={tmp_path}", env=head.env)
    wait_until(has_shards(tmp_path))
    seen = Run(tmp_path).status().problems_done
    driver.send_signal(signal.SIGINT)
    done = finish(driver, timeout=30)
    status = Run(tmp_path).status()
    assert (done.returncode, status.stopped) == (1, "interrupted")
    assert seen <= status.problems_done < 100
    assert "run the same command again to resume" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_tutorial_strategy_runs_from_a_file_outside_the_package(head, tmp_path):
    page = (ROOT / "docs/your-own-strategy.md").read_text()
    code, command = re.search(r"```python\n(.*?)```.*?```sh\n(.*?)```", page, re.DOTALL).groups()
    assert len(code.splitlines()) <= 20
    (tmp_path / "agree.py").write_text(code)
    subprocess.run(command, shell=True, cwd=tmp_path, env=user_environment(**head.env), check=True)
    run = Run(tmp_path / "runs/agree")
    assert run.status().problems_done == 100
    assert 300 < run.status().solutions < 1600


def test_python_api_and_the_commands_that_start_from_a_run(head, tmp_path):
    code = """
import asyncio, rollout
async def as_in_a_notebook():
    generator = {"engine": "simulated"}
    return rollout.run("problems.path=builtin:arithmetic", generator=generator, output="a")
print(asyncio.run(as_in_a_notebook()).table().num_rows)
"""
    options = {"cwd": tmp_path, "env": user_environment(**head.env), "text": True}
    assert subprocess.check_output([sys.executable, "-c", code], **options) == "800\n"
    scored = rollout(
        "score", "a", "output=b", "verifier.engine=simulated", env=head.env, cwd=tmp_path
    )
    assert (scored.returncode, "weighted vote" in scored.stdout) == (0, True)

    solutions = [{**row, "label": -1} for row in rows(Run(tmp_path / "b")) if row["correct"]][:20]
    lines = [
        json.dumps({key: row[key] for key in ("problem", "steps", "label")}) for row in solutions
    ]
    (tmp_path / "steps.jsonl").write_text("\n".join(lines))
    exact = ("verifier.engine=simulated", "verifier.simulation.noise=0", "--json")
    measured = rollout("evaluate", "steps.jsonl", *exact, env=head.env, cwd=tmp_path)
    assert measured.returncode == 0, measured.stderr
    assert 1.0 in json.loads(measured.stdout).values()
