from types import SimpleNamespace

from benchmarks.lockstep import search_one_at_a_time, search_together
from rollout.core.problem import Problem


def rounds_of(search, depth):
    """Of each problem's children in a round, the first two end and later ones score higher."""
    rounds = []

    def extend(parents, last):
        rounds.append([parent.problem.id + parent.text for parent in parents])
        owners = [parent.problem for parent in parents]
        places = [owners[:index].count(owner) for index, owner in enumerate(owners)]
        return [(str(place), last or place < 2) for place in places]

    strategy = SimpleNamespace(n=6, width=3, depth=depth)
    problems = [Problem("a", "?"), Problem("b", "?")]
    search(problems, strategy, extend, lambda beams: [int(beam.text[-1]) for beam in beams])
    return [" ".join(parents) for parents in rounds]


def test_together_a_finished_beam_leaves_the_budget():
    assert rounds_of(search_together, depth=9) == [
        "a a a a a a b b b b b b",
        "a5 a4 a5 a4 b5 b4 b5 b4",
        "a43 a43 b43 b43",
    ]


def test_one_at_a_time_the_survivors_are_copied_back_up_to_n():
    assert rounds_of(search_one_at_a_time, depth=2) == [
        "a a a a a a",
        "a5 a4 a5 a4 a5 a4",
        "b b b b b b",
        "b5 b4 b5 b4 b5 b4",
    ]
