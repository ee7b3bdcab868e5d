"""The scheduler and the replicas as Ray actors."""

import asyncio
import contextlib
import gc
import logging
import os
import pickle
from collections.abc import Sequence
from functools import partial
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from actors import ray_private, replica, scheduler
from actors.driver import SchedulerLost
from actors.notices import Notices
from actors.protocol import Batch, Collected, Fault, Ready, ReplicaLost
from actors.scheduler import Report
from actors.specs import Spec
from rollout.config.run import RunConfig
from rollout.errors import RolloutError
from rollout.models.stderr import KEPT_BYTES
from rollout.solving import Stage, Task

_CLOSE_SECONDS = 15.0
_LOG_SECONDS = 20.0
GC_ALLOCATIONS = 50_000
"""Thousands of live coroutines and samples make frequent collections slow, and they find little."""

# Ray neither restarts nor retries: a call may have run although it reports a failure.
_OPTIONS: Any = {"num_cpus": 0, "max_restarts": 0, "enable_task_events": False}


class Replica(replica.Replica):
    """Batches travel as plain pickles: Ray's own pickler calls back into Python for each object."""

    def __init__(self, spec: Spec) -> None:
        gc.set_threshold(GC_ALLOCATIONS)
        super().__init__(spec)
        self._notices = Notices()
        for handler in (self._notices, logging.StreamHandler()):
            logging.getLogger("rollout").addHandler(handler)

    async def whereabouts(self) -> tuple[str, str]:
        """Its node, and its log there."""
        return ray.get_runtime_context().get_node_id(), ray_private.own_log_path()

    async def submit_pickled(self, mail: bytes) -> None:
        await self.submit(*pickle.loads(mail))

    async def collect_pickled(self) -> bytes:
        collected = await self.collect()
        return pickle.dumps(collected._replace(notices=self._notices.take()))


def read_end(path: str) -> str:
    with open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - KEPT_BYTES, 0))
        return file.read(KEPT_BYTES).decode(errors="replace")


class Scheduler(scheduler.Scheduler):
    """The scheduler in a process of its own, on the `home` node."""

    def __init__(self, home: str) -> None:
        gc.set_threshold(GC_ALLOCATIONS)
        super().__init__(partial(RayReplica, home))

    async def exchange_pickled(self, tasks: bytes) -> bytes:
        return pickle.dumps(await self.exchange(pickle.loads(tasks)))


_REPLICA: Any = ray.remote(**_OPTIONS)(Replica)
_SCHEDULER: Any = ray.remote(**_OPTIONS)(Scheduler)
_READ_END: Any = ray.remote(num_cpus=0, max_retries=0)(read_end)


class RayReplica:
    def __init__(self, home: str, spec: Spec) -> None:
        """Graders stay on the `home` node, where they keep no GPU node from being released."""
        gpus = spec.replicas.gpus or 0
        placement = _on(home) if spec.kind == "grader" else "DEFAULT" if gpus else "SPREAD"
        self._actor = _REPLICA.options(num_gpus=gpus, scheduling_strategy=placement).remote(spec)
        self._whereabouts = self._actor.whereabouts.remote()

    async def start(self) -> Ready | Fault:
        ready: Ready | Fault = await _reply(self._actor.start.remote())
        return ready

    async def loading(self) -> int:
        return int(await _reply(self._actor.loading.remote()))

    async def submit(self, requests: Batch, cancelled: Sequence[int]) -> None:
        await _reply(self._actor.submit_pickled.remote(pickle.dumps((requests, cancelled))))

    async def collect(self) -> Collected:
        collected: Collected = pickle.loads(await _reply(self._actor.collect_pickled.remote()))
        return collected

    async def log_end(self) -> str:
        with contextlib.suppress(RayError, TimeoutError):
            async with asyncio.timeout(_LOG_SECONDS):
                node, path = await self._whereabouts
                return str(await _READ_END.options(scheduling_strategy=_on(node)).remote(path))
        return ""

    async def stop(self, gently: bool) -> None:
        if gently:
            with contextlib.suppress(RayError, TimeoutError):
                await asyncio.wait_for(self._actor.close.remote(), _CLOSE_SECONDS)
        ray.kill(self._actor)


class RayScheduler:
    """On the driver's node, which for a job is the head: never on a spot worker.

    It owns the replicas, so none outlives it, and it does not outlive the driver.
    """

    def __init__(self) -> None:
        self._actor: Any = None

    async def begin(self, config: RunConfig, stage: Stage, tokens: int | None) -> None:
        await self._call("begin", config, stage, tokens)

    async def exchange(self, tasks: Sequence[Task]) -> Report:
        report: Report = pickle.loads(await self._call("exchange_pickled", pickle.dumps(tasks)))
        return report

    async def drain(self) -> None:
        await self._call("drain")

    async def end(self) -> None:
        with contextlib.suppress(SchedulerLost):
            await self._call("end")

    async def serve(self, role: str, spec: Spec, requests: Sequence[Any]) -> list[Any]:
        """Have one pool answer requests that belong to no run."""
        await self._call("open_pools", {role: spec})
        return list(await self._call("call", role, requests))

    def close(self) -> None:
        if self._actor is not None:
            with contextlib.suppress(RayError):
                ray.get(self._actor.close.remote(), timeout=2 * _CLOSE_SECONDS)
            ray.kill(self._actor)
            self._actor = None

    async def _call(self, method: str, *arguments: Any) -> Any:
        if self._actor is None:
            home = ray.get_runtime_context().get_node_id()
            self._actor = _SCHEDULER.options(scheduling_strategy=_on(home)).remote(home)
        try:
            return await getattr(self._actor, method).remote(*arguments)
        except RayTaskError as error:
            if isinstance(error.cause, RolloutError):
                raise error.cause from None
            raise
        except RayError as error:
            ray.kill(self._actor)
            self._actor = None
            raise SchedulerLost(ray_private.cause_of(error)) from error


def _on(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


async def _reply(reference: Any) -> Any:
    try:
        return await reference
    except ActorUnavailableError as error:
        # A live node reports a crash at once. A lost one is declared dead only much later.
        raise ReplicaLost("its node does not answer", blameless=True) from error
    except RayError as error:
        blameless = ray_private.node_was_lost(error)
        raise ReplicaLost(ray_private.cause_of(error), blameless=blameless) from error
