"""What we assume of Ray's insides, against the installed Ray. Nothing here starts it."""

import inspect
import io
import logging
import mmap
import os
import re
import socket
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import ray
import requests
from ray._common.constants import HEAD_NODE_RESOURCE_NAME
from ray._common.usage import usage_lib
from ray._private import ray_constants, services
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray.core.generated.common_pb2 import ActorDiedErrorContext, NodeDeathInfo
from ray.dashboard.modules import dashboard_sdk
from ray.dashboard.modules.job import job_supervisor, sdk
from ray.exceptions import ActorDiedError

from rollout.base.environment import environment_with
from rollout.errors import UsageError
from rollout_actors.cluster import ray_private
from rollout_actors.cluster.connection import private_environment
from tests.support.cluster import ROOT

RAY = Path(ray.__file__).parent


def test_the_names_are_rays_own():
    assert ray_private.HEAD_RESOURCE == HEAD_NODE_RESOURCE_NAME
    assert ray_private.WORKING_DIRECTORIES == ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME


def test_ray_takes_its_address_to_be_loopback(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(ray._private.worker, "_global_node", None)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "outside")
    with ray_private.loopback_only():
        assert services.get_node_ip_address() == "127.0.0.1"
    assert services.get_node_ip_address() == "outside"


@pytest.fixture
def opened(monkeypatch):
    """Every try to reach the network, none of which gets there."""
    tries = []

    def refuse(*arguments, **options):
        tries.append(arguments)
        raise OSError("no sockets in this test")

    monkeypatch.setattr(socket, "socket", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    return tries


@pytest.mark.parametrize(("cards", "visible", "gpus"), [(0, "0", 0), (4, "1,3", 2), (4, "", 0)])
def test_local_gpus_are_the_visible_ones(monkeypatch, opened, cards, visible, gpus):
    monkeypatch.setattr(
        NvidiaGPUAcceleratorManager, "get_current_node_num_accelerators", lambda: cards
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert (ray_private.local_gpus(), opened) == (gpus, [])


def test_a_worker_knows_its_log(monkeypatch):
    worker = ray._private.worker.Worker()
    worker.set_err_file("/logs/worker.err")
    monkeypatch.setattr(ray._private.worker, "global_worker", worker)
    assert ray_private.own_log_path() == "/logs/worker.err"


def test_a_private_head_finds_a_config_and_asks_nobody_where_it_is(opened):
    head = (RAY / "dashboard/modules/usage_stats/usage_stats_head.py").read_text()
    [path] = re.findall(r'get_cluster_config_to_report\(\s*os.path.expanduser\("(.+)"\)', head)
    before = dict(os.environ)
    with private_environment() as daemons, environment_with(daemons):
        assert os.path.isfile(os.path.expanduser(path))
        usage_lib.get_cluster_config_to_report(os.path.expanduser(path))
        assert not usage_lib.usage_stats_enabled()
        assert os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] == "0"
    assert opened == [] and os.environ == before


def test_rays_daemons_get_a_home_and_this_process_keeps_its_own(tmp_path):
    home, said = os.environ["HOME"], tmp_path / "said"
    with ray_private.daemons_with({"HOME": str(tmp_path)}), said.open("w") as output:
        started = services.start_ray_process(
            ["printenv", "HOME"], "test", False, stdout_file=output
        )
        assert os.environ["HOME"] == home
    started.process.wait()
    assert said.read_text() == f"{tmp_path}\n"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("config", [None, "cluster.yaml"])
def test_a_monitor_is_known_by_the_command_that_ray_gives_it(monkeypatch, version, config):
    monkeypatch.setattr(services, "start_ray_process", lambda command, *_, **__: command)
    command = services.start_monitor(
        "127.0.0.1:1", "/ray/session_a/logs", autoscaling_config=config, autoscaler_v2=version == 2
    )
    process = SimpleNamespace(info={"cmdline": command}, cmdline=lambda: command, cwd=lambda: "/in")
    monkeypatch.setattr(psutil, "process_iter", lambda _: [process])
    assert ray_private.find_monitor("session_a") is process
    assert ray_private.find_monitor("session_b") is None
    assert ray_private.autoscaling_file(process) == (config and Path("/in/cluster.yaml"))


def actor_death(message, **context):
    actor = {"class_name": "Replica", "actor_id": b"a" * 16, "pid": 7}
    return ActorDiedError(ActorDiedErrorContext(error_message=message, **actor, **context))


@pytest.mark.parametrize(
    ("message", "lost"),
    [
        ("The actor died because its node has died.", True),
        ("The actor is dead because its worker process has died.", False),
    ],
)
def test_a_lost_node_is_told_from_a_crash_by_the_words_of_rays_server(message, lost):
    with open(RAY / "core/src/ray/gcs/gcs_server", "rb") as file:
        assert mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ).find(message.encode()) >= 0
    assert ray_private.node_was_lost(actor_death(message)) == lost
    assert ray_private.cause_of(actor_death(message)) == message


def test_a_preempted_node_is_lost():
    drained = NodeDeathInfo(reason=NodeDeathInfo.AUTOSCALER_DRAIN_PREEMPTED)
    assert ray_private.node_was_lost(actor_death("Gone.", node_death_info=drained))


def test_ray_train_hands_over_what_a_worker_raised():
    from ray.train.v2._internal.exceptions import UserExceptionWithTraceback
    from ray.train.v2._internal.execution.worker_group import poll

    raised = UsageError("bad rows")
    failed = poll.WorkerStatus(running=False, error=UserExceptionWithTraceback(raised, "trace"))
    status = poll.WorkerGroupPollStatus({0: poll.WorkerStatus(running=True), 1: failed})
    assert ray_private.worker_failures(status.get_worker_group_error()) == [raised]


def test_each_training_worker_is_told_its_rank(monkeypatch):
    from ray.train.v2._internal.execution.worker_group.execution_group import ExecutionGroup
    from ray.train.v2._internal.execution.worker_group.worker import Worker

    from rollout_actors.cluster import rendezvous

    calls = []

    def worker(name):
        task = SimpleNamespace(remote=lambda *given: calls.append((name, *given)))
        actor = SimpleNamespace(execute=SimpleNamespace(options=lambda **_: task))
        return Worker(actor, metadata=None, resources={})

    class Group(ExecutionGroup):
        def _assert_active(self):
            pass

        def get_resources_per_worker(self):
            return {}

        def get_workers(self):
            return [worker("a"), worker("b")]

    monkeypatch.setattr(ray, "get", list)
    config = rendezvous.OneMachine("gloo", "file:///meeting")
    config.backend_cls().on_start(Group(), config)
    assert calls == [("a", rendezvous._join, config, 0, 2), ("b", rendezvous._join, config, 1, 2)]


@pytest.mark.parametrize("status", [404, 500])
def test_the_jobs_client_sends_through_the_hook_and_names_a_404(monkeypatch, status):
    sent = []

    def answer(method, url, **options):
        sent.append((method, options["timeout"]))
        reply = requests.Response()
        reply.status_code = 200 if url.endswith("/version") else status
        reply.raw = io.BytesIO(b'{"ray_version": "%s"}' % ray.__version__.encode())
        return reply

    class Hooked(ray_private.RequestHook, sdk.JobSubmissionClient):
        def around_request(self, method, send):
            assert self.get_address() == "http://127.0.0.1:9"
            return send(timeout=len(method))

    monkeypatch.setattr(requests, "request", answer)
    monkeypatch.setenv("RAY_API_SERVER_ADDRESS", "http://127.0.0.1:9")
    # Ray reads a token once in a process, and later tests bring their own.
    monkeypatch.setattr(dashboard_sdk, "get_auth_headers_if_auth_enabled", lambda _: {})
    with pytest.raises(RuntimeError) as raised:
        Hooked().get_job_info("job")
    assert set(sent) == {("GET", 3)}
    assert ray_private.is_not_found(raised.value) == (status == 404)


def test_rays_lines_in_a_jobs_log_are_known():
    record = logging.makeLogRecord({"levelname": "INFO", "msg": "Runtime env is setting up."})
    line = logging.Formatter(ray_constants.LOGGER_FORMAT).format(record)
    assert ray_private.JOB_LOG_LINE.match(line)
    [first] = re.findall(r'logs_file.write\(\s*f"(.+)"', inspect.getsource(job_supervisor))
    assert ray_private.JOB_LOG_LINE.match(first)


def test_the_jobs_client_can_be_quietened():
    ray_private.quiet_jobs_client()
    assert sdk.logger.level == dashboard_sdk.logger.level == logging.ERROR


def test_no_other_source_imports_rays_insides_or_mock():
    private = re.compile(r"\bray(\.\w+)*\._[a-z]|from ray\S* import _|(import|from) unittest")
    sources = [p for part in ("rollout", "actors", "jobs") for p in (ROOT / part).rglob("*.py")]
    assert [p.name for p in sources if private.search(p.read_text())] == ["ray_private.py"]
