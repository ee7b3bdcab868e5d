import subprocess
import sys

import pytest

from tests.support.cluster import user_environment


@pytest.mark.slow
def test_the_memory_benchmark_runs():
    sizes = ["--problems", "2", "--tokens", "100"]
    command = [sys.executable, "-m", "benchmarks.memory", *sizes, "import", "export"]
    output = subprocess.check_output(command, env=user_environment(), text=True)
    assert "import: memory" in output and "export: memory" in output
