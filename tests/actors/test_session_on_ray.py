"""`rollout.Session` in a program of the user's, on a Ray of its own."""

import subprocess
import sys

import rollout
from tests.support.cluster import user_environment
from tests.support.models import SMALL_MODEL

PROGRAM = f"""
import asyncio, os, signal, sys, time
import psutil
import rollout

heard = []
def hear(number, frame):
    heard.append(number)
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, hear)
stdout = sys.stdout

def watch(progress):
    assert sys.stdout is stdout and signal.getsignal(signal.SIGINT) is hear

def replicas():
    children = psutil.Process().children(recursive=True)
    return {{c for c in children if "".join(c.cmdline()).startswith("ray::Replica")}}

async def twice(ctx, cfg):
    return await ctx.sample(1) + await ctx.sample(1, start=1)

def grade(attempt):
    return attempt.problem == WANTED
WANTED = "What is 2 + 2?"

model = {{"model": "{SMALL_MODEL}", "max_tokens": 4}}
with rollout.Session(generator=model, strategy={{"n": 2}}, watch=watch) as session:
    session.solve([WANTED], generator={{"temperature": 0.3}})
    loaded = replicas()
    for temperature in (0.7, 1.0):
        session.solve([WANTED], generator={{"temperature": temperature}})
    assert len(loaded) == 2 and replicas() == loaded

    for replica in loaded:
        replica.kill()
    async def at_once():
        own = session.asolve([WANTED], strategy=twice, grader=grade, output="own")
        return await asyncio.gather(own, session.asolve(["What is 3 + 3?"]))
    runs = asyncio.run(at_once())

    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.5)
    assert heard == [signal.SIGTERM]
print([run.table().num_rows for run in runs], replicas())
"""


def test_a_real_model_loads_once_and_the_programs_signals_and_output_stay_its_own(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=tmp_path,
        env=user_environment(),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stdout) == (0, "[2, 2] set()\n"), done.stderr
    # The run opens where its functions do not exist.
    assert rollout.open(tmp_path / "own").table()["correct"].to_pylist() == [True, True]
