import subprocess
import sys

import pytest

from benchmarks.commands import COMMANDS, NOT_TIMED
from rollout_jobs import commands
from tests.support.cluster import user_environment


def test_every_command_is_timed_or_has_a_reason_not_to_be():
    timed = {line.split()[0] for line in COMMANDS.values()}
    assert timed | set(NOT_TIMED) == {*commands.COMMANDS, "submit", "--help"}


@pytest.mark.slow
def test_the_commands_benchmark_runs():
    parts = ["status", "train", "python-local"]
    command = [sys.executable, "-m", "benchmarks.commands", "--small=1", "--large=2", *parts]
    output = subprocess.check_output(command, env=user_environment(RAY_ADDRESS=""), text=True)
    rows = {line[:24].strip(): line for line in output.splitlines()}
    assert rows["status"].count(" MB") == rows["solve, a list (local)"].count(" MB") == 2
    assert "not timed" in rows["train"]
