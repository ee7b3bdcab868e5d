"""Finds the request that kills replicas, without failing any other. No I/O.

A request that was present at two deaths is a suspect, and runs apart from ordinary work. Only
deaths while it is alone count against it. A few suspects run alone at once. A whole batch of them
is first narrowed down in quarters: two chance deaths must not make a GPU run hundreds of long
requests one after another.
"""

from collections import deque
from collections.abc import Sequence

from rollout_actors.pool.replica_state import Job, Member

DEATHS_BEFORE_ISOLATION = 2
MAX_DEATHS_ALONE = 2
FEW = 16
LOST_NODE_WEIGHT = 1 / 16
"""Hardly a request's fault; but one that takes whole nodes down must not go on for ever."""


def is_suspect(job: Job) -> bool:
    return job.deaths >= DEATHS_BEFORE_ISOLATION


def is_guilty(job: Job) -> bool:
    return job.deaths_alone >= MAX_DEATHS_ALONE


def mark_present(member: Member, blameless: bool) -> None:
    """Note a replica's death on the requests that it had."""
    weight, count = LOST_NODE_WEIGHT if blameless else 1, len(member.jobs)
    for job in member.jobs.values():
        job.deaths_alone += weight * (count == 1 and is_suspect(job))
        job.deaths += weight
        job.company = count // 4 if count > FEW else 1


class Suspects(deque[Job]):
    @property
    def backlog(self) -> float:
        """In replicas."""
        return sum(1 / job.company for job in self)

    def isolate(self, ready: Sequence[Member]) -> None:
        """Give suspects to each empty replica, and have one replica empty itself if none will.

        Replicas that have served before are preferred: a new one may sit on a broken GPU.
        """
        trusted = [member for member in ready if member.proven] or ready
        for member in ready:
            if not member.jobs:
                while self and member in trusted and len(member.jobs) < self[0].company:
                    if not (job := self.popleft()).future.done():
                        member.give(job)
                        if len(member.jobs) >= job.company:
                            break
                member.isolating = bool(member.jobs)
        if self and trusted and not any(member.isolating for member in ready):
            min(trusted, key=lambda member: member.load).isolating = True
