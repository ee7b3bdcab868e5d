import asyncio

import pytest

from rollout.core.generation import Completion
from rollout.core.scoring import Scores
from rollout.serving import Usage
from rollout_actors.protocol import Fault, Mail
from rollout_actors.replies import Replies
from tests.support.virtual import run_virtually

STEP = Completion("So.\n\n", "pause", 5, 2)


def collections(ends, cohorts=(), running=0, is_full=False, results=None):
    """When each collection leaves, and with which tickets. `ends` has each request's seconds.

    `running` more requests never end.
    """

    async def main():
        loop, replies, taken = asyncio.get_running_loop(), Replies(), []
        began = loop.time()
        requests = [(ticket, None) for ticket in range(len(ends) + running)]
        replies.expect(Mail(requests, (), cohorts, is_full))
        for ticket, seconds in enumerate(ends):
            loop.call_later(seconds, replies.add, ticket, (results or {}).get(ticket, STEP))
        while sum(len(tickets) for _, tickets in taken) < len(ends):
            if tickets := [ticket for ticket, _ in await replies.take()]:
                taken.append((round(loop.time() - began, 3), tickets))
        return taken

    return run_virtually(main())


def test_a_result_in_no_cohort_leaves_at_once():
    assert collections([0.1, 0.2], running=100) == [(0.1, [0]), (0.2, [1])]


@pytest.mark.parametrize("result", [STEP, Scores("scored", 0.5, (0.5,), 3)])
def test_a_cohort_leaves_with_its_last_result(result):
    assert collections([0.1, 0.2, 0.3], [[0, 1, 2]], results={0: result}) == [(0.3, [0, 1, 2])]


def test_one_cohort_does_not_wait_for_a_slower_one():
    assert collections([0.1, 0.2, 0.7, 0.8], [[0, 1], [2, 3]]) == [(0.2, [0, 1]), (0.8, [2, 3])]


def test_on_a_busy_engine_a_whole_cohort_waits_a_tenth_of_its_time_for_others():
    ends, cohorts = [0.1, 0.5, 0.2, 0.54], [[0, 1], [2, 3]]
    assert collections(ends, cohorts, running=100) == [(0.55, [0, 2, 1, 3])]


def test_no_result_waits_for_more_than_a_second():
    assert collections([0.1, 5.5], [[0, 1]]) == [(1.0, [0]), (5.5, [1])]


@pytest.mark.parametrize(
    "result", [Fault(Exception, "again"), Usage(), Completion("\n\n", "pause", 5, 1)]
)
def test_what_the_scheduler_acts_on_alone_leaves_at_once(result):
    assert collections([0.1, 0.5], [[0, 1]], results={0: result}) == [(0.1, [0]), (0.5, [1])]


def test_on_a_busy_engine_a_blank_step_leaves_with_the_next_whole_cohort():
    blank = {0: Completion("\n\n", "pause", 5, 1)}
    taken = collections([0.1, 0.8, 0.2], [[0, 1], [2]], running=100, results=blank)
    assert taken == [(0.22, [0, 2]), (0.88, [1])]


def test_a_full_replica_gives_up_places_once_a_tenth_of_its_requests_have_ended():
    ends, cohort = [0.1, 0.2, 0.3], [list(range(21))]
    assert collections(ends, cohort, running=18, is_full=True)[0] == (0.2, [0, 1])
    assert collections(ends, cohort, running=18)[0] == (1.0, [0, 1, 2])
