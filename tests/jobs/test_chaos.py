"""Each fault, on real Ray and SeaweedFS. Every run must end with an undisturbed run's rows.

A lost node is in tests/actors/cluster/test_autoscaler.py, and a dead vLLM child in test_on_vllm.py.
"""

import contextlib
import os
import signal
import socket
import threading
import time
from urllib.parse import urlparse

import psutil
import pytest

from rollout.store.folder import Folder
from rollout.store.run import Run
from tests.support.cluster import (
    descendants,
    finish,
    kill_tree,
    ray_head,
    rollout,
    start_rollout,
    wait_until,
)
from tests.support.local import SIMULATED, VARIES, rows, simulate
from tests.support.watched import served, watched

pytestmark = pytest.mark.slow

WORK = ("problems.limit=40", "strategy.n=4", "verifier.engine=simulated")
PACE = ("generator.simulation.token_seconds=0.03", "generator.max_requests=4")
# The key names the engine, which here is the simulated one under another name.
APART = (*VARIES, "request_key")


class Chaos:
    def __init__(self, url, folder, env):
        self.url, self.folder, self.env = url, folder / "logs", env
        self.expected = rows(simulate(folder / "calm", *WORK), APART)
        self.command = ["run", *SIMULATED, *WORK, *watched(self.folder), *PACE, f"output={url}"]
        self.command += ["generator.min_replicas=2", "generator.stall_seconds=4"]

    def start(self):
        driver = start_rollout(*self.command, env=self.env)
        wait_until(lambda: sum(map(len, served(self.folder).values())) >= 20)
        return driver

    def check(self, driver, says=""):
        done = finish(driver)
        assert done.returncode == 0, done.stderr
        assert says in done.stderr
        assert rows(Run(self.url), APART) == self.expected
        assert Run(self.url).folder.names("journal", "") == []


@pytest.fixture
def chaos(seaweed_url, tmp_path, head):
    return Chaos(seaweed_url, tmp_path, head.env)


def test_replicas_that_die_lose_their_engine_hang_or_freeze(chaos):
    chaos.command += ["generator.simulation.token_seconds=0.06"]
    driver, seen = chaos.start(), set()

    def living():
        return [pid for pid in served(chaos.folder) if psutil.pid_exists(pid)]

    for fault in ("kill", "engine-dies", "hang", "freeze"):
        wait_until(lambda: set(living()) - seen)  # noqa: B023
        before = living()
        seen |= set(before)
        if fault in ("kill", "freeze"):
            os.kill(before[0], signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        else:
            (chaos.folder / fault).touch()
            wait_until(lambda: not (chaos.folder / fault).exists())  # noqa: B023
    done = finish(driver)
    assert done.stderr.count("lost a generator replica") == 4, done.stderr
    assert done.stderr.count("no progress") == 2
    assert (done.returncode, rows(Run(chaos.url), APART)) == (0, chaos.expected)


def test_a_killed_scheduler(chaos, head):
    driver = chaos.start()
    [scheduler] = descendants(head.pid, "ray::Scheduler")
    scheduler.kill()
    chaos.check(driver, "lost the scheduler")


def test_a_request_that_kills_every_replica(chaos):
    poison = chaos.expected[0]
    (chaos.folder / "poison").write_text(poison["problem"])
    done = rollout(*chaos.command, "generator.simulation.token_seconds=0.005", env=chaos.env)
    assert (done.returncode, "kills every generator replica" in done.stdout) == (1, True)
    others = [row for row in chaos.expected if row["problem_id"] != poison["problem_id"]]
    assert rows(Run(chaos.url), APART) == others
    (chaos.folder / "poison").unlink()
    chaos.check(start_rollout(*chaos.command, env=chaos.env))


def test_two_drivers_on_one_output(chaos):
    first = chaos.start()
    second = start_rollout(*chaos.command, "generator.simulation.token_seconds=0.01", env=chaos.env)
    assert finish(second).returncode == 0
    chaos.check(first)
    assert Run(chaos.url).status().spent_tokens > Run(chaos.url).status().generated_tokens


def test_a_killed_head(chaos, head):
    with ray_head() as doomed:
        chaos.env = doomed.env
        driver = chaos.start()
        wait_until(lambda: Folder(chaos.url).names("samples", ".parquet"))
        kill_tree(doomed.pid)
        driver.kill()  # As a job's driver, it is on the head too.
        finish(driver)
    assert Run(chaos.url).status().problems_done < 40
    chaos.check(start_rollout(*chaos.command, env=head.env))


class Relay:
    """Forwards a loopback port to the S3 server, and drops every connection while `down`."""

    def __init__(self, port):
        self.down, self._port = False, port
        self.listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self.listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and not self.down:
                sink.sendall(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def test_an_s3_outage(chaos, seaweed_endpoint):
    relay = Relay(urlparse(seaweed_endpoint).port)
    with relay.listener:
        through = f"http://127.0.0.1:{relay.listener.getsockname()[1]}"
        chaos.env = {**chaos.env, "AWS_ENDPOINT_URL": through, "AWS_MAX_ATTEMPTS": "1"}
        driver = chaos.start()
        relay.down = True
        while "storage failed" not in (line := driver.stderr.readline()):
            assert line, "the run ended without noticing"
        relay.down = False
        chaos.check(driver)


def test_a_crash_in_long_beam_searches_costs_seconds(seaweed_url, tmp_path, head):
    beam = ("strategy.name=beam", "verifier.engine=simulated", "problems.limit=6")
    long = ("problems.min_operations=38", "problems.max_operations=38")
    command = (
        "run",
        *SIMULATED,
        *beam,
        *long,
        *watched(tmp_path / "logs"),
        f"output={seaweed_url}",
    )
    driver = start_rollout(*command, "generator.simulation.token_seconds=0.12", env=head.env)
    wait_until(lambda: served(tmp_path / "logs"))
    time.sleep(18)
    driver.kill()
    killed = time.time()
    finish(driver)
    assert Run(seaweed_url).status().problems_done == 0
    [first] = served(tmp_path / "logs")

    assert rollout(*command, env=head.env).returncode == 0
    logs = served(tmp_path / "logs")
    before = {seed: float(moment) for moment, seed, _ in logs.pop(first)}
    [after] = logs.values()
    oldest = max((killed - before[seed] for _, seed, _ in after if seed in before), default=0)
    print(f"{len(before)} requests before the kill; the oldest one repeated was {oldest:.1f} s old")
    assert sum(killed - moment > 10 for moment in before.values()) > 100
    assert oldest < 10
    assert rows(Run(seaweed_url), APART) == rows(simulate(tmp_path / "calm", *beam, *long), APART)
