"""Real models on vLLM, through Ray, into SeaweedFS."""

import datasets
import duckdb
import pytest
import s3fs

from rollout.config.settings import read_settings
from rollout.loading.load import load
from rollout.runs.prepare import prepare
from rollout.store.folder import Folder
from rollout.store.run import Run
from rollout_jobs.terminal import TerminalRuntime
from tests.support.cluster import ROOT, descendants, finish, start_rollout, wait_until
from tests.support.local import rows
from tests.support.models import SMALL_MODEL

pytestmark = pytest.mark.vllm


def test_three_strategies_solve_gsm8k_and_other_tools_read_the_rows(data, seaweed_url, tmp_path):
    small = {
        "best_of_n": ["strategy.n=4"],
        "revision": ["strategy.chains=1", "strategy.length=2"],
        "shepherd": ["strategy.n=1", "strategy.rollouts=2", "steps.max_count=3"],
    }
    with TerminalRuntime() as session:
        for name, settings in small.items():
            settings += [f"problems.path={data}/gsm8k/test.jsonl", f"output={seaweed_url}/{name}"]
            settings += [f"generator.model={SMALL_MODEL}", "generator.max_tokens=160"]
            config = load(read_settings([str(ROOT / f"configs/{name}.yaml"), *settings]))
            assert session.execute(prepare(config)) is None

    database = duckdb.connect()
    database.register_filesystem(s3fs.S3FileSystem())
    for name, per_problem in zip(small, (4, 2, 1), strict=True):
        run, files = Run(f"{seaweed_url}/{name}"), f"{seaweed_url}/{name}/samples/*.parquet"
        assert (run.config["generator"]["engine"], run.status().state) == ("vllm", "complete")
        counts = "select count(distinct problem_id), count(distinct request_key), count(gold)"
        counts += f" from '{files}'"
        assert database.sql(counts).fetchall() == [(8, 8 * per_problem, 8 * per_problem)]
        loaded = datasets.load_dataset("parquet", data_files=files, cache_dir=str(tmp_path))
        assert loaded["train"].num_rows == 8 * per_problem
        assert run.status().cached_tokens > 0
    assert all(len(row["step_rollouts"]) == len(row["steps"]) for row in rows(run))


def test_a_dead_vllm_child_in_a_live_actor_loses_nothing(seaweed_url):
    work = ("problems.path=builtin:arithmetic", "problems.limit=12", "strategy.n=2")
    model = (
        f"generator.model={SMALL_MODEL}",
        "generator.max_tokens=32",
        "generator.max_requests=4",
    )
    driver = start_rollout("run", *work, *model, f"output={seaweed_url}")
    wait_until(lambda: Folder(seaweed_url).names("samples", ".parquet"), timeout=300)
    [child] = descendants(driver.pid, "VLLM::EngineCore")
    child.kill()
    done = finish(driver)
    assert done.returncode == 0, done.stderr
    assert "lost a generator replica" in done.stderr
    stored = [(row["problem_id"], row["sample_id"]) for row in rows(Run(seaweed_url))]
    assert len(set(stored)) == len(stored) == 24
