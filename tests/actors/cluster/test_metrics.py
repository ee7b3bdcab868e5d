import httpx
from prometheus_client.parser import text_string_to_metric_families

from rollout_actors.cluster.metrics import POOL_METRICS, RUN_METRICS, TOKEN_RATE
from tests.support.cluster import finish, start_rollout, wait_until
from tests.support.local import SIMULATED


def scrape(head, run):
    """The run's values by name and pool."""
    token = {"Authorization": f"Bearer {head.env['RAY_AUTH_TOKEN']}"}
    page = httpx.get(head.metrics, headers=token, trust_env=False).raise_for_status().text
    return {
        (sample.name, sample.labels.get("pool")): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.labels.get("run") == str(run)
    }


def test_a_runs_metrics_reach_rays_prometheus_endpoint(jobs_head, tmp_path):
    pace = ("generator.max_requests=8", "generator.simulation.token_seconds=0.02")
    command = ("run", *SIMULATED, "problems.limit=500", *pace, f"output={tmp_path}")
    run = start_rollout(*command, env=jobs_head.env | {"RAY_ADDRESS": jobs_head.address})

    def under_way():
        assert run.poll() is None, run.communicate()
        values = scrape(jobs_head, tmp_path)
        return values.get(("ray_rollout_problems_done", None), 0) >= 2 and values

    try:
        values = wait_until(under_way, 60)
    finally:
        run.terminate()
        finish(run)

    assert values.keys() == {
        *((f"ray_{name}", None) for name in RUN_METRICS),
        *((f"ray_{name}", pool) for name in POOL_METRICS for pool in ("generator", "grader")),
        (f"ray_{TOKEN_RATE}", "generator"),
    }
    assert values["ray_rollout_problems", None] == 500
    assert values["ray_rollout_ready_replicas", "generator"] == 1
    for name in ("tokens_per_second", "queue_depth", "running_requests", "cache_hit_ratio"):
        assert values[f"ray_rollout_{name}", "generator"] > 0
    assert httpx.get(jobs_head.metrics, trust_env=False).status_code == 401
