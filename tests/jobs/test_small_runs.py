import asyncio
import gc
import sys
import threading

import pytest

from rollout_actors.background import Background
from rollout_jobs.small_runs import needs_ray
from tests.support.cluster import rollout
from tests.support.local import SIMULATED, prepared


@pytest.mark.parametrize(
    ("settings", "address", "expected"),
    [
        (["problems.limit=32"], None, False),
        (["problems.limit=33"], None, True),
        (["problems.limit=1", "strategy.name=shepherd"], None, True),
        (["problems.limit=1", "generator.min_replicas=2"], None, True),
        (["problems.limit=1", "generator.gpus=1"], None, True),
        (["problems.limit=1", "generator.engine=tests.support.watched:Watched"], None, True),
        (["problems.limit=1"], "local", True),
        (["problems.limit=1"], "127.0.0.1:9", True),
    ],
)
def test_only_a_small_run_on_one_machine_does_without_ray(
    tmp_path, monkeypatch, settings, address, expected
):
    monkeypatch.setenv("RAY_ADDRESS", address or "")
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    assert needs_ray(prepared(tmp_path, *SIMULATED, *settings)) == expected


def test_a_small_run_never_imports_ray(tmp_path):
    environment = {"RAY_ADDRESS": "", "PYTHONPROFILEIMPORTTIME": "1"}
    done = rollout("run", *SIMULATED, "problems.limit=1", f"output={tmp_path}", env=environment)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "pyarrow" in imported and "ray" not in imported


def test_what_a_second_ctrl_c_abandons_is_not_reported_as_lost(caplog):
    async def hang():
        await asyncio.Event().wait()

    background = Background("abandoning")
    thread = background.call(threading.current_thread)
    background.submit(hang())
    background.call(lambda: None)  # By then the other has begun.
    background.close()
    thread.join()
    del background
    gc.collect()
    assert not [record for record in caplog.records if "hang()" in record.getMessage()]
