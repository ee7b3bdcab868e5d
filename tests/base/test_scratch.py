import os
import resource
import shutil
from types import SimpleNamespace

import pytest

from rollout_jobs.cli import main
from tests.support.local import SIMULATED


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("problems", [20, 5000])
def test_a_temporary_folder_that_fills_up_gets_one_message(problems, tmp_path, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        status = main(["run", *SIMULATED, f"problems.limit={problems}", f"output={tmp_path}/run"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    [message] = capsys.readouterr().err.splitlines()
    assert status == 2 and "temporary folder" in message and "TMPDIR" in message
    assert os.listdir(tmp_path) == []


def test_ray_is_not_started_in_a_full_temporary_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1 << 20))
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    assert main(["run", *SIMULATED, "problems.limit=2", f"output={tmp_path}"]) == 2
    assert "1 MB is free" in capsys.readouterr().err
