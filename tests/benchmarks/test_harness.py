import contextlib
from argparse import Namespace

from benchmarks.harness import Timed, compare


def test_sides_take_turns_and_the_figure_is_the_median_of_the_pairs_ratios(capsys):
    order = []

    def side(name, seconds):
        def turn(pair):
            order.append(name)
            return Timed(60, "tokens", seconds[pair])

        return contextlib.nullcontext(turn)

    sides = {"a": side("a", [1, 2, 3]), "b": side("b", [4, 2, 9])}
    compare(sides, Namespace(pairs=3, only=None), {"b": 3.5})
    assert "".join(order) == "abbaab"
    assert "a over b: 3.000 (1.000 to 4.000); MISSES the goal of 3.5" in capsys.readouterr().out
