import subprocess
import sys
import time

import psutil

OWNER = """
import multiprocessing, subprocess, time
from rollout.models.guard import Guard

guard, context = Guard(), multiprocessing.get_context("spawn")
with guard.adopting():
    context.Process(target=subprocess.run, args=(["sleep", "60"],)).start()
    while not guard.children:
        time.sleep(0.05)
    print(*guard.children, flush=True)
    time.sleep(60)
"""


def runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_descendants_end_with_an_owner_that_is_killed_during_start_up():
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE) as owner:
        child = psutil.Process(int(owner.stdout.readline()))
        while not child.children():
            time.sleep(0.05)
        family = [child, *child.children()]
        child.suspend()  # A hung child could not notice by itself.
        owner.kill()
    deadline = time.monotonic() + 10
    while any(map(runs, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(runs, family))
