import math
from types import SimpleNamespace

from rollout.core.generation import Completion
from rollout.core.scoring import ScoreRequest, Scores
from rollout_actors.pool.residents import ABSENT_SECONDS, Residents


def run_round(residents, priority, results, request=None):
    affinity = SimpleNamespace(priority=priority)
    pending = SimpleNamespace(request=request, affinity=affinity, cohort=object())
    for result in results:
        residents.observe(pending, result)


def step(prefix=1000, tokens=50, finish="pause"):
    return Completion("So.\n\n", finish, prefix, tokens, cached_tokens=prefix)


def searching(*priorities):
    """Each needs 1,300 tokens: its prefix once, and a round and a half of four steps."""
    residents = Residents()
    for priority in priorities * 3:
        run_round(residents, priority, [step()] * 4)
    return residents


def test_the_youngest_searches_wait_and_the_oldest_never_does():
    residents = searching(7, 3, 5)
    waiting = [residents.first_without_room(cache) for cache in (3900, 3899, 2600, 2599, 1)]
    assert waiting == [math.inf, 7, 7, 5, 5]


def test_a_search_that_has_ended_leaves_its_room():
    residents = searching(3, 5, 7)
    assert (residents.forget(3), residents.forget(3)) == (True, False)
    assert residents.first_without_room(2600) == math.inf


def test_only_a_search_that_is_busy_elsewhere_loses_its_room():
    residents = searching(3, 5, 7, 9)
    running = [SimpleNamespace(affinity=SimpleNamespace(priority=3))]
    residents.expire(ABSENT_SECONDS - 1, running, 2600)
    assert residents.first_without_room(2600) == 7
    residents.expire(1, running, 2600)
    assert residents.first_without_room(2600) == 9
    assert [residents.forget(priority) for priority in (3, 5, 7, 9)] == [True, False, True, True]


def test_a_verifier_keeps_the_texts_that_will_go_on():
    residents, scores = Residents(), Scores("scored", 0.5, (0.5,), 50, cached_tokens=1000)
    for priority, finished in enumerate((False, False, True)):
        run_round(residents, priority, [scores] * 4, ScoreRequest("What?", ("So.",), finished))
    assert [residents.first_without_room(cache) for cache in (2600, 2599)] == [math.inf, 1]


def test_finished_texts_and_whole_reasonings_keep_no_search_waiting():
    residents = Residents()
    for priority in range(4):
        run_round(residents, priority, [step(finish="stop")] * 100)
        run_round(residents, priority, [step(prefix=50, tokens=16_000)] * 4)
    assert residents.first_without_room(16_000) == math.inf
