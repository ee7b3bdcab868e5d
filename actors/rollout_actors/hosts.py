"""Where a runtime's pools live: on Ray, or in this process."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from rollout.runs.specs import Spec
from rollout.store.folder import Folder
from rollout_actors.driver.driver import Progress, SchedulerHandle


class Host(Protocol):
    """Its coroutines all run on one event loop."""

    def gpus_by_node(self, specs: Iterable[Spec]) -> Sequence[int]:
        """What it has for these pools, or may add."""
        ...

    def check_output(self, folder: Folder) -> None:
        """Raise `UsageError` if what is written there would be lost."""
        ...

    def scheduler(self) -> SchedulerHandle:
        """For one run."""
        ...

    def publish(self, run: str, progress: Progress, token_rates: dict[str, float]) -> None: ...

    async def serve(self, role: str, spec: Spec, requests: Sequence[Any]) -> list[Any]:
        """Have one pool answer requests that belong to no run."""
        ...

    async def close(self) -> None: ...
