"""Which node each grader replica runs on. No I/O.

A grader asks Ray for no resource and names its node, so the autoscaler buys nothing for it. It
leaves the driver's node only for one where a model of ours holds a GPU, and only for as long as
that does, so it keeps no node from being released.
"""

from collections import Counter
from typing import Generic, TypeVar

Replica = TypeVar("Replica")


class GraderNodes(Generic[Replica]):
    def __init__(self, driver_node: str) -> None:
        self.driver_node = driver_node
        self._models: dict[Replica, str] = {}
        self._graders: dict[Replica, str] = {}
        self._unfit: set[str] = set()

    def add_model(self, replica: Replica, node: str) -> None:
        self._models[replica] = node

    def place_grader(self, replica: Replica, may_leave_driver: bool) -> str:
        """The first stays with the driver. The others spread in proportion to the models."""
        graders, models = Counter(self._graders.values()), Counter(self._models.values())
        node = self.driver_node
        if may_leave_driver and graders[node]:
            nodes = [*(each for each in models if each not in self._unfit), node]
            node = min(nodes, key=lambda each: graders[each] / max(models[each], 1))
        self._graders[replica] = node
        return node

    def avoid(self, node: str) -> None:
        """A grader could not start there, or the node is draining."""
        self._unfit.add(node)

    def remove(self, replica: Replica) -> list[Replica]:
        """Gives the graders that must go with it."""
        self._graders.pop(replica, None)
        node = self._models.pop(replica, None)
        if node in (None, self.driver_node) or node in self._models.values():
            return []
        return [grader for grader, where in self._graders.items() if where == node]
