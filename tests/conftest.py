import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# Several suites share the cores, and torch's idle threads would spin on them.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A shell starts a background job with SIGINT ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Likewise under nohup.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.s3", "tests.support.cluster", "tests.support.autoscaler"]


@pytest.fixture(scope="session")
def data():
    """The folder of public datasets that ROLLOUT_TEST_DATA names."""
    folder = os.environ.get("ROLLOUT_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("ROLLOUT_TEST_DATA names no folder")
    return Path(folder).resolve()
