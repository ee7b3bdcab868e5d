"""A built wheel, and an install from git, each run the main job outside the checkout."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from rollout.store.run import Run
from tests.support.cluster import ROOT, user_environment
from tests.support.local import SIMULATED


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(source, tmp_path):
    def call(*command):
        environment = user_environment(PYTHONPATH="")
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", ROOT)
        [requirement] = tmp_path.glob("dist/*.whl")
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env/bin/python"
    call(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", requirement)
    # The dependencies are borrowed. A path added this way does not bring its editable installs.
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    where = call(
        python, "-c", "import rollout as r, rollout_actors as a; print(r.__file__, a.__file__)"
    )
    assert all(Path(file).is_relative_to(packages) for file in where.split())
    revision = ("strategy.name=revision", "verifier.engine=simulated", "problems.limit=3")
    call(tmp_path / "env/bin/rollout", "run", *SIMULATED, *revision, "output=run")
    assert Run(tmp_path / "run").status().problems_done == 3
