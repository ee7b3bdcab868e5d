"""Diverse verifier tree search: greedy subtrees that never compete (Beeching et al., 2024)."""

import asyncio
from dataclasses import dataclass

from rollout.config.strategy import Structure
from rollout.context.context import Context
from rollout.core.sample import Sample
from rollout.core.selection import ranked
from rollout.strategies.beam import TreeConfig, expand


@dataclass(frozen=True)
class SubtreesConfig(TreeConfig):
    def structure(self) -> Structure:
        return Structure(independent="subtree", width=self.width)


async def dvts(ctx: Context, cfg: SubtreesConfig) -> list[Sample]:
    async def subtree(index: int) -> list[Sample]:
        node, branches = ctx.root, range(index * cfg.width, (index + 1) * cfg.width)
        for depth in range(1, cfg.depth + 1):
            children = await expand(ctx, {node: branches}, last=depth == cfg.depth)
            node, branches = ranked(children)[0], range(cfg.width)
            for child in children:
                child.pruned = child is not node and not (node.finished and child.finished)
            if node.finished:
                break
        return [child for child in children if child.finished]

    subtrees = await asyncio.gather(*map(subtree, range(cfg.n // cfg.width)))
    return [solution for solutions in subtrees for solution in solutions]
