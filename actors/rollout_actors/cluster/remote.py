"""The scheduler and the replicas as Ray actors."""

import asyncio
import contextlib
import gc
import logging
import os
import pickle
import uuid
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import cloudpickle
import ray
from ray.exceptions import ActorUnavailableError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rollout.config.grader import GraderConfig
from rollout.config.run import RunConfig
from rollout.core.outcome import Stage, Task
from rollout.errors import RolloutError, UsageError
from rollout.models.stderr import KEPT_BYTES
from rollout.runs.specs import Spec
from rollout.store.folder import Folder
from rollout_actors import replica, scheduler
from rollout_actors.cluster import ray_private
from rollout_actors.cluster.calls import Answerer, Caller
from rollout_actors.cluster.connection import Cluster
from rollout_actors.cluster.durability import check_output
from rollout_actors.cluster.grader_nodes import GraderNodes
from rollout_actors.cluster.metrics import Metrics
from rollout_actors.driver.driver import Progress, SchedulerLost
from rollout_actors.local import LocalHost
from rollout_actors.notices import Notices
from rollout_actors.protocol import (
    GC_THRESHOLDS,
    Collected,
    Fault,
    Mail,
    Ready,
    ReplicaLeft,
    ReplicaLost,
)
from rollout_actors.scheduler import SchedulerReport
from rollout_actors.wire import Receiver, Sender

_CLOSE_SECONDS = 15.0
_LOG_SECONDS = 20.0
_DRAIN_POLL_SECONDS = 2.0

# Ray neither restarts nor retries: a call may have run although it reports a failure.
_OPTIONS: Any = {"num_cpus": 0, "max_restarts": 0, "enable_task_events": False}


class Replica(replica.Replica):
    """Batches travel as plain pickles: Ray's own pickler calls back into Python for each object."""

    def __init__(self, spec: Spec) -> None:
        gc.set_threshold(*GC_THRESHOLDS)
        super().__init__(spec)
        self._notices = Notices()
        self._receiver = Receiver()
        self._answerer = Answerer(self._submit_pickled, self._collect_pickled, self._replies.hurry)
        self._watching: asyncio.Task[None] | None = None
        for handler in (self._notices, logging.StreamHandler()):
            logging.getLogger("rollout").addHandler(handler)

    async def arrive(self, driver_node: str) -> tuple[str, str]:
        """Gives its node, and its log there. Nothing outlives the driver's node, so it stays."""
        node = ray.get_runtime_context().get_node_id()
        if node != driver_node:
            self._watching = asyncio.create_task(self._leave_with(node))
        return node, ray_private.own_log_path()

    async def exchange(self, mail: bytes) -> bytes:
        return await self._answerer.answer(mail)

    async def _submit_pickled(self, mail: bytes) -> None:
        await self.submit(self._receiver.loads(mail))

    async def _collect_pickled(self) -> bytes:
        collected = await self.collect()
        return pickle.dumps(collected._replace(notices=self._notices.take()))

    async def _leave_with(self, node: str) -> None:
        while True:
            with contextlib.suppress(RayError):  # The head may be too busy to answer.
                if await asyncio.to_thread(ray_private.is_draining, node):
                    return self.leave()
            await asyncio.sleep(_DRAIN_POLL_SECONDS)


def read_end(path: str) -> str:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - KEPT_BYTES, 0))
        return file.read(KEPT_BYTES).decode(errors="replace")


class Scheduler(LocalHost):
    """A process on the driver's node for the pools, and for the scheduler of each run."""

    def __init__(self, driver_node: str) -> None:
        gc.set_threshold(*GC_THRESHOLDS)
        super().__init__(partial(_launch, GraderNodes(driver_node)))
        self._runs: dict[str, scheduler.Scheduler] = {}

    async def begin(self, run: str, config: RunConfig, stage: Stage, tokens: int | None) -> None:
        await self._runs.setdefault(run, self.scheduler()).begin(config, stage, tokens)

    async def exchange_pickled(self, run: str, tasks: bytes) -> bytes:
        return pickle.dumps(await self._runs[run].exchange(pickle.loads(tasks)))

    async def drain(self, run: str) -> None:
        await self._runs[run].drain()

    async def end(self, run: str) -> None:
        await self._runs.pop(run).end()


_REPLICA: Any = ray.remote(**_OPTIONS)(Replica)
_SCHEDULER: Any = ray.remote(**_OPTIONS)(Scheduler)
_READ_END: Any = ray.remote(num_cpus=0, max_retries=0)(read_end)


class RayReplica:
    def __init__(self, nodes: "GraderNodes[RayReplica]", spec: Spec, node: str | None) -> None:
        self._nodes = nodes
        self._gpus = gpus = spec.replicas.gpus or 0
        self._dismissed = False
        placement = _on(node) if node else "DEFAULT" if gpus else "SPREAD"
        self._actor = _REPLICA.options(num_gpus=gpus, scheduling_strategy=placement).remote(spec)
        self._whereabouts = self._actor.arrive.remote(nodes.driver_node)
        self._sender = Sender()
        self._caller = Caller(self._actor.exchange.remote)

    async def start(self) -> Ready | Fault:
        ready: Ready | Fault = await self._reply(self._actor.start.remote())
        if self._gpus:
            node, _ = await self._reply(self._whereabouts)
            self._nodes.add_model(self, node)
        return ready

    async def loading(self) -> int:
        return int(await self._reply(self._actor.loading.remote()))

    async def submit(self, mail: Mail) -> None:
        await self._caller.send(self._sender.dumps(mail))

    async def collect(self) -> Collected:
        collected: Collected = pickle.loads(await self._reply(self._caller.receive()))
        if collected.is_leaving:
            node, _ = await self._reply(self._whereabouts)
            self._nodes.avoid(node)
        return collected

    async def log_end(self) -> str:
        with contextlib.suppress(RayError, TimeoutError):
            async with asyncio.timeout(_LOG_SECONDS):
                node, path = await self._whereabouts
                return str(await _READ_END.options(scheduling_strategy=_on(node)).remote(path))
        return ""

    async def stop(self, gently: bool) -> None:
        for grader in self._nodes.remove(self):
            grader._dismissed = True
            ray.kill(grader._actor)
        if gently:
            with contextlib.suppress(RayError, TimeoutError):
                await asyncio.wait_for(self._actor.close.remote(), _CLOSE_SECONDS)
        ray.kill(self._actor)

    async def _reply(self, reference: Any) -> Any:
        try:
            return await _reply(reference)
        except ReplicaLost:
            if self._dismissed:
                raise ReplicaLeft("its node is being given up") from None
            raise


class RayGrader(RayReplica):
    def __init__(self, nodes: GraderNodes[RayReplica], spec: Spec, may_leave_driver: bool) -> None:
        self._node = nodes.place_grader(self, may_leave_driver)
        super().__init__(nodes, spec, self._node)

    async def start(self) -> Ready | Fault:
        """A worker may lack what the grader needs. The pool then grows on the other nodes."""
        ready = await super().start()
        if isinstance(ready, Fault) and self._node != self._nodes.driver_node:
            self._nodes.avoid(self._node)
            raise ReplicaLost(f"on a worker: {ready.message}", blameless=True)
        return ready


def _launch(nodes: GraderNodes[RayReplica], spec: Spec) -> RayReplica:
    if isinstance(spec.config, GraderConfig):
        return RayGrader(nodes, spec, spec.config.may_leave_driver)
    return RayReplica(nodes, spec, None)


class RayHost:
    """The scheduler actor, on the driver's node: for a job the head, and never a spot worker.

    It owns the replicas, so none outlives it, and it does not outlive the driver.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._metrics = Metrics()
        self._actor: Any = None

    def gpus_by_node(self, specs: Iterable[Spec]) -> Sequence[int]:
        return self._cluster.nodes

    def check_output(self, folder: Folder) -> None:
        check_output(folder, self._cluster)

    def scheduler(self) -> "RayScheduler":
        return RayScheduler(self)

    def publish(self, run: str, progress: Progress, token_rates: dict[str, float]) -> None:
        self._metrics.publish(run, progress, token_rates)

    async def serve(self, role: str, spec: Spec, requests: Sequence[Any]) -> list[Any]:
        return list(await self.call(self.actor(), "serve", role, spec, requests))

    async def close(self) -> None:
        if (actor := self._actor) is not None:
            self._actor = None
            with contextlib.suppress(RayError, TimeoutError):
                await asyncio.wait_for(actor.close.remote(), 2 * _CLOSE_SECONDS)
            ray.kill(actor)

    def actor(self) -> Any:
        """The living one, which starts when it is first needed."""
        if self._actor is None:
            driver_node = ray.get_runtime_context().get_node_id()
            self._actor = _SCHEDULER.options(scheduling_strategy=_on(driver_node)).remote(
                driver_node
            )
        return self._actor

    async def call(self, actor: Any, method: str, *arguments: Any) -> Any:
        try:
            return await getattr(actor, method).remote(*arguments)
        except RayTaskError as error:
            if isinstance(error.cause, RolloutError):
                raise error.cause from None
            raise
        except RayError as error:
            ray.kill(actor)
            if self._actor is actor:  # Else another run has found out first, and replaced it.
                self._actor = None
            raise SchedulerLost(ray_private.cause_of(error)) from error


class RayScheduler:
    """One run's scheduler, in the actor that was alive when the run began."""

    def __init__(self, host: RayHost) -> None:
        self._host = host
        self._run = uuid.uuid4().hex
        self._actor: Any = None

    async def begin(self, config: RunConfig, stage: Stage, tokens: int | None) -> None:
        check_portable(config)
        self._actor = self._host.actor()
        await self._call("begin", config, stage, tokens)

    async def exchange(self, tasks: Sequence[Task]) -> SchedulerReport:
        report: SchedulerReport = pickle.loads(
            await self._call("exchange_pickled", pickle.dumps(tasks))
        )
        return report

    async def drain(self) -> None:
        await self._call("drain")

    async def end(self) -> None:
        with contextlib.suppress(SchedulerLost):
            await self._call("end")

    async def _call(self, method: str, *arguments: Any) -> Any:
        return await self._host.call(self._actor, method, self._run, *arguments)


def check_portable(config: RunConfig) -> None:
    """A config may hold the user's own functions."""
    try:
        cloudpickle.dumps(config)
    except Exception as error:
        raise UsageError(
            f"a function of yours cannot be sent to Ray, since something that it uses cannot be "
            f"pickled ({error}); make that inside the function, or use local=True"
        ) from error


def _on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


async def _reply(reference: Any) -> Any:
    try:
        return await reference
    except ReplicaLeft:
        raise ReplicaLeft from None  # Without Ray's traceback in its message.
    except ActorUnavailableError as error:
        # A live node reports a crash at once. A lost one is declared dead only much later.
        raise ReplicaLost("its node does not answer", blameless=True) from error
    except RayError as error:
        blameless = ray_private.node_was_lost(error)
        raise ReplicaLost(ray_private.cause_of(error), blameless=blameless) from error
