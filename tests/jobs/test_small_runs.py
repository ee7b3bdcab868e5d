import asyncio
import gc
import sys
import threading

import pytest

from rollout_actors.background import Background
from rollout_jobs.cli import parse
from rollout_jobs.small_runs import needs_ray
from rollout_jobs.terminal import TerminalRuntime
from tests.support.cluster import rollout
from tests.support.local import SIMULATED, prepared
from tests.support.reports import write_rows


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


@pytest.mark.parametrize(
    "command",
    [
        ("run", *SIMULATED, "problems.limit=1", "output=run"),
        ("sweep", *SIMULATED, "problems.limit=10", "strategy.sweep=[{n: [2, 4]}]", "output=sweep"),
        ("evaluate", "steps.jsonl", "verifier.engine=simulated"),
    ],
    ids=lambda command: command[0],
)
def test_small_work_never_imports_ray(tmp_path, command):
    write_rows(tmp_path / "steps.jsonl", [{"problem": "1 + 1?", "steps": ["2."], "label": -1}])
    environment = {"RAY_ADDRESS": "", "PYTHONPROFILEIMPORTTIME": "1"}
    done = rollout(*command, env=environment, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "pyarrow" in imported and "ray" not in imported


@pytest.mark.parametrize(("length", "is_local"), [(2, True), (26, False)])
def test_one_large_run_takes_its_whole_sweep_to_ray(tmp_path, monkeypatch, length, is_local):
    monkeypatch.setenv("RAY_ADDRESS", "")
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    monkeypatch.setattr(TerminalRuntime, "__init__", lambda self, local: sys.exit(local))
    runs = f"strategy.sweep=[{{n: 24}}, {{name: revision, chains: 1, length: {length}}}]"
    options = parse(["sweep", *SIMULATED, "problems.limit=10", runs, f"output={tmp_path}"])
    with pytest.raises(SystemExit) as ending:
        options.main(options)
    assert ending.value.code is is_local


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
