"""A tree of token prefixes with their keys and values. The least recently used go first."""

from collections import OrderedDict
from dataclasses import dataclass, field

import torch

Ids = tuple[int, ...]


@dataclass(eq=False)
class Node:
    """A run of tokens with no branch inside it."""

    ids: Ids
    start: int
    parent: "Node | None"
    kv: torch.Tensor | None = None
    """[layers, 2, heads, tokens, head size], keys before values. None until computed."""
    children: dict[int, "Node"] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.start + len(self.ids)

    def path(self) -> list["Node"]:
        """The nodes from the first token down to this one."""
        nodes, node = [], self
        while node.parent is not None:
            nodes.append(node)
            node = node.parent
        return nodes[::-1]


def shared_length(a: Ids, b: Ids) -> int:
    size = min(len(a), len(b))
    if a[:size] == b[:size]:
        return size
    return next(place for place in range(size) if a[place] != b[place])


class PrefixCache:
    """Holds each distinct prefix once. Not thread-safe.

    A node is always more recent than its descendants, so the oldest node is a leaf.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.bytes = 0
        self._root = Node((), 0, None)
        self._by_age: OrderedDict[Node, None] = OrderedDict()

    def lookup(self, ids: Ids) -> Node:
        """The node at which the longest held prefix of `ids` ends. Its `end` is that length."""
        node = self._root
        while node.end < len(ids) and (child := node.children.get(ids[node.end])):
            shared = shared_length(child.ids, ids[child.start : child.end])
            if shared < len(child.ids):
                node = self._split(node, child, shared)
                break
            node = child
        self._touch(node)
        return node

    def gather(self, node: Node) -> torch.Tensor:
        """A copy of the keys and values of every token up to the end of `node`."""
        return torch.cat([step.kv for step in node.path() if step.kv is not None], dim=-2)

    def insert(self, ids: Ids, kv: torch.Tensor) -> None:
        """Keep a copy of what is not held yet. `kv` covers all of `ids`."""
        node = self.lookup(ids)
        if node.end < len(ids):
            self.fill(self.grow(node, ids[node.end :]), kv[..., node.end : len(ids), :])
        self.evict()

    def grow(self, parent: Node, ids: Ids) -> Node:
        """Add a branch whose keys and values the caller will `fill` in before it evicts."""
        node = parent.children[ids[0]] = Node(ids, parent.end, parent)
        self._touch(node)
        return node

    def fill(self, node: Node, kv: torch.Tensor) -> None:
        # A view would keep the whole of its base alive, beyond the bound.
        node.kv = kv.clone(memory_format=torch.contiguous_format)
        self.bytes += kv.nbytes

    def evict(self, keep: Node | None = None) -> None:
        """Return to the bound, except that the text which ends at `keep` stays."""
        if keep is not None:
            self._touch(keep)
        while self.bytes > self.max_bytes and (node := next(iter(self._by_age))) is not keep:
            self._drop(node)

    def clear(self) -> None:
        for node in list(self._by_age):
            self._drop(node)

    def _drop(self, node: Node) -> None:
        assert node.parent is not None
        del self._by_age[node], node.parent.children[node.ids[0]]
        self.bytes -= 0 if node.kv is None else node.kv.nbytes
        node.kv = None

    def _split(self, parent: Node, node: Node, at: int) -> Node:
        """Cut `node` in two and return the upper half. `node` still ends where it did."""
        upper = parent.children[node.ids[0]] = Node(node.ids[:at], node.start, parent)
        node.ids, node.start, node.parent = node.ids[at:], upper.end, upper
        upper.children[node.ids[0]] = node
        if (kv := node.kv) is not None:
            self.bytes -= kv.nbytes
            self.fill(upper, kv[..., :at, :])
            self.fill(node, kv[..., at:, :])
        return upper

    def _touch(self, node: Node) -> None:
        for step in reversed(node.path()):
            self._by_age[step] = None
            self._by_age.move_to_end(step)
