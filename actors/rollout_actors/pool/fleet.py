"""A pool's replicas: starts them, replaces those that are lost, and keeps the right number."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from rollout.errors import CannotLoad, reworded
from rollout.runs.specs import Spec
from rollout.serving import Capacity
from rollout.store.logs import ReplicaLog
from rollout_actors.pool.backoff import StartBackoff
from rollout_actors.pool.load import Fill
from rollout_actors.pool.replica_state import ReplicaState
from rollout_actors.pool.scaling import PoolScaling
from rollout_actors.protocol import Collected, Handle, ReplicaLeft, ReplicaLost


class Owner(Protocol):
    """Whoever gives the replicas their requests, and must hear what becomes of them."""

    events: list[str]
    logs: list[ReplicaLog]

    def replica_ready(self, capacity: Capacity) -> None: ...

    def deliver(self, replica: ReplicaState, collected: Collected) -> None:
        """Raises `ReplicaLost` to have the replica replaced."""
        ...

    def replica_died(self, replica: ReplicaState, cause: str, blameless: bool) -> None:
        """It had been ready, and it still lists the requests that it had."""
        ...

    def replica_left(self, replica: ReplicaState, cause: str) -> None:
        """In good order, with its node. It still lists the requests that it had."""
        ...

    def replica_removed(self, replica: ReplicaState) -> None:
        """For whatever reason, its death included."""
        ...


class Fleet:
    def __init__(
        self, name: str, spec: Spec, launch: Callable[[Spec], Handle], fill: Fill, owner: Owner
    ) -> None:
        self.replicas: dict[ReplicaState, asyncio.Task[None]] = {}
        self.parameters: int | None = None
        self.context: int | None = None
        """The least that any replica has held."""
        self._name = name
        self._spec = spec
        self._launch = launch
        self._fill = fill
        self._owner = owner
        self._config = config = spec.replicas
        self._scaling = PoolScaling(config.min_replicas, config.most_replicas, config.idle_seconds)
        self._backoff = StartBackoff(config.start_seconds)
        self._stopping: set[asyncio.Task[None]] = set()
        self._clock = asyncio.get_running_loop().time
        self._placed_at = self._clock()

    @property
    def loading(self) -> bool:
        """It has never had a replica ready."""
        return not self._backoff.was_ready

    @property
    def placed(self) -> int:
        """How many replicas hold their GPUs."""
        return sum(replica.placed for replica in self.replicas)

    @property
    def ready(self) -> list[ReplicaState]:
        return [replica for replica in self.replicas if replica.capacity]

    def resize(self, backlog: float, held: bool, is_serving: bool) -> None:
        """Pending actors make Ray add nodes. Surplus replicas finish their work and go.

        `backlog` and `held` are as in `PoolScaling.update`.
        """
        now = self._clock()
        if self.loading:  # No run begins until each pool has had a replica.
            backlog = max(backlog, 1)
        target = self._scaling.update(now, backlog, held)
        useful = sorted(  # An idle replica goes before a busy one, which would hold its GPUs too.
            self.replicas, key=lambda r: (not r.capacity, not r.placed, not r.requests, r.draining)
        )
        for rank, replica in enumerate(useful):
            replica.draining = rank >= target
            if replica.draining and not replica.requests:
                self._remove(replica, gently=True)
        if self._backoff.may_launch(now) and (is_serving or not self._backoff.hopeless):
            while len(self.replicas) < target:
                replica = ReplicaState(self._launch(self._spec), self._config, self._fill)
                self.replicas[replica] = asyncio.create_task(self._live(replica))
        if self.placed or not self.replicas:
            self._placed_at = now

    def why_hopeless(self) -> str | None:
        """Why no replica will ever serve, once that is so."""
        config = self._config
        if (cause := self._backoff.hopeless) and not self.placed:
            return reworded(cause, f"the {self._name} cannot start: {cause}")
        if self.loading and self._clock() - self._placed_at > config.start_seconds:
            return (
                f"the cluster found no room for a {self._name} replica ({config.gpus:g} "
                f"GPUs) in {config.start_seconds:g} s; see `ray status`"
            )
        return None

    async def close(self) -> None:
        for replica in list(self.replicas):
            self._remove(replica, gently=True)
        await asyncio.gather(*self._stopping)

    async def _live(self, replica: ReplicaState) -> None:
        launched = self._clock()
        try:
            capacity, self.parameters = await replica.start()
            if context := capacity.context:
                self.context = min(context, self.context or context)
            self._backoff.ready()
            self._owner.replica_ready(capacity)
            await replica.serve(self._owner.deliver)
        except ReplicaLeft as left:
            self._owner.replica_left(replica, str(left))
            self._remove(replica, gently=True)
        except Exception as error:
            lost = error if isinstance(error, ReplicaLost) else ReplicaLost(str(error))
            cause = lost.explain(self._name)
            if replica.capacity:
                self._owner.replica_died(replica, cause, lost.blameless)
                self._in_background(self._keep_log(replica, cause))
            else:
                await self._keep_log(replica, cause)  # Before the failure can stop the run.
                self._did_not_start(lost, launched)
            self._remove(replica, gently=False)

    async def _keep_log(self, replica: ReplicaState, cause: str) -> None:
        if text := await replica.handle.log_end():
            self._owner.logs.append(ReplicaLog(self._name, cause, text))

    def _did_not_start(self, lost: ReplicaLost, launched: float) -> None:
        cause = lost.explain(self._name)
        if not lost.blameless:
            final = lost.fault is not None and lost.fault.error is CannotLoad
            self._backoff.failed(self._clock(), launched, cause, final)
        if not (self.loading and self._backoff.hopeless):  # Else the run's last words give it.
            self._owner.events.append(f"a {self._name} replica did not start: {cause}")

    def _remove(self, replica: ReplicaState, gently: bool) -> None:
        self.replicas.pop(replica).cancel()
        self._owner.replica_removed(replica)
        self._in_background(replica.handle.stop(gently and bool(replica.capacity)))

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._stopping.add(task)
        task.add_done_callback(self._stopping.discard)
