"""The pools of a session. They outlive its runs, so that a model loads once."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from rollout.context.calls import Journal
from rollout.errors import RunStopped
from rollout.runs.specs import Spec
from rollout.serving import Request
from rollout_actors.pool.lease import Lease
from rollout_actors.pool.pool import TICK_SECONDS, Pool
from rollout_actors.pool.replica_state import Affinity
from rollout_actors.protocol import Handle

R = TypeVar("R")
Leases = dict[Pool, Lease]


class Pools:
    def __init__(self, launch: Callable[[Spec], Handle]) -> None:
        self._launch = launch
        self._by_key: dict[str, Pool] = {}
        self._priorities = itertools.count()
        self._changing = asyncio.Lock()

    def new_affinity(self, journal: Journal | None = None) -> Affinity:
        return Affinity(next(self._priorities), {}, journal)

    async def lease(
        self, specs: Mapping[str, Spec], wake: Callable[[], None]
    ) -> tuple[dict[str, Pool], Leases]:
        """The pool for each role, and a lease on each. Idle pools that are not wanted end first.

        `wake` is called whenever one of them may have room again, or has stopped.
        """
        async with self._changing:
            wanted = {spec.key for spec in specs.values()}
            await self._close(
                key
                for key, pool in self._by_key.items()
                if pool.stopped or (pool.is_idle and key not in wanted)
            )
            for role, spec in specs.items():
                if spec.key not in self._by_key:
                    self._by_key[spec.key] = Pool(role, spec, self._launch)
            judges = [pool for pool in self._by_key.values() if pool.spec.takes_results]
            writers = [pool for pool in self._by_key.values() if pool not in judges]
            for pool in judges:
                pool.upstream = writers
            for pool in writers:
                pool.downstream = judges
            by_role = {role: self._by_key[spec.key] for role, spec in specs.items()}
            return by_role, {pool: pool.lease(wake) for pool in dict.fromkeys(by_role.values())}

    async def release(self, leases: Leases) -> None:
        """The pools stay up, unless another run's model may be waiting for their GPUs."""
        for pool, lease in leases.items():
            pool.release(lease)
        async with self._changing:
            if any(pool.loading and not pool.is_idle for pool in self._by_key.values()):
                await self._close(key for key, pool in self._by_key.items() if pool.is_idle)

    async def serve(self, role: str, spec: Spec, requests: Iterable[Request[R]]) -> list[R]:
        """Have one pool answer requests that belong to no run."""
        _, leases = await self.lease({role: spec}, lambda: None)
        [(pool, lease)] = leases.items()
        submitted = [pool.submit(lease, self.new_affinity(), request) for request in requests]
        results = asyncio.gather(*(each.future for each in submitted))
        try:
            while not (await asyncio.wait([results], timeout=TICK_SECONDS))[0]:
                if pool.stopped:
                    raise RunStopped(pool.stopped)
            return results.result()
        finally:
            results.cancel()
            await self.release(leases)

    async def close(self) -> None:
        async with self._changing:
            await self._close(self._by_key)

    async def _close(self, keys: Iterable[str]) -> None:
        await asyncio.gather(*(self._by_key.pop(key).close() for key in list(keys)))
