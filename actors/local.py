"""The scheduler and the replicas in this process, with no Ray."""

from collections.abc import Callable, Sequence
from typing import Any

from actors.pools import Pools
from actors.protocol import Handle
from actors.replica import Replica
from actors.scheduler import Scheduler
from actors.specs import Spec


class LocalReplica(Replica):
    async def log_end(self) -> str:
        return ""  # It writes to this process's own standard error.

    async def stop(self, gently: bool) -> None:
        await self.close()


class LocalHost:
    """Use it from one event loop."""

    def __init__(self, launch: Callable[[Spec], Handle] = LocalReplica) -> None:
        self._pools = Pools(launch)

    def scheduler(self) -> Scheduler:
        return Scheduler(self._pools)

    async def serve(self, role: str, spec: Spec, requests: Sequence[Any]) -> list[Any]:
        return await self._pools.serve(role, spec, requests)

    async def close(self) -> None:
        await self._pools.close()
