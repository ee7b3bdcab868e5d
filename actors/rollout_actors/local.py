"""The scheduler and the replicas in this process, with no Ray."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rollout.models.machine import has_cuda
from rollout.runs.specs import Spec
from rollout.store.folder import Folder
from rollout_actors.driver.driver import Progress
from rollout_actors.pool.pools import Pools
from rollout_actors.protocol import Handle
from rollout_actors.replica import Replica
from rollout_actors.scheduler import Scheduler


class LocalReplica(Replica):
    async def log_end(self) -> str:
        return ""  # It writes to this process's own standard error.

    async def stop(self, gently: bool) -> None:
        await self.close()


class LocalHost:
    """Use it from one event loop."""

    def __init__(self, launch: Callable[[Spec], Handle] = LocalReplica) -> None:
        self._pools = Pools(launch)

    def gpus_by_node(self, specs: Iterable[Spec]) -> Sequence[int]:
        """One process uses one GPU."""
        has_gpu = any(spec.loads_weights for spec in specs) and has_cuda()
        return [int(has_gpu)]

    def check_output(self, folder: Folder) -> None:
        pass

    def scheduler(self) -> Scheduler:
        return Scheduler(self._pools)

    def publish(self, run: str, progress: Progress, token_rates: dict[str, float]) -> None:
        pass

    async def serve(self, role: str, spec: Spec, requests: Sequence[Any]) -> list[Any]:
        return await self._pools.serve(role, spec, requests)

    async def close(self) -> None:
        await self._pools.close()
