"""When a vote is settled, so that more samples would be wasted.

A rule is called as `settled(leader, runner_up, drawn, cap)`: the votes of the two commonest
answers, the samples so far, answered or not, and the most that may be drawn. It is true at the
cap, and a vote for the leader never unsettles it.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache

Rule = Callable[[int, int, int, int], bool]

MARGIN = 3
DEVIATIONS = 1.3


@lru_cache(maxsize=65_536)
def beta(leader: int, runner_up: int, drawn: int, cap: int) -> bool:
    """Aggarwal et al. (2023): P(Beta(leader + 1, runner_up + 1) > 1/2) is at least 0.95."""
    trials, ways, against = leader + runner_up + 1, 1, 0
    for count in range(runner_up + 1):
        against += ways
        ways = ways * (trials - count) // (count + 1)
    return drawn >= cap or 20 * against <= 1 << trials


def lead(
    leader: int,
    runner_up: int,
    drawn: int,
    cap: int,
    margin: int = MARGIN,
    deviations: float = DEVIATIONS,
) -> bool:
    """Wald's sequential test between the top two answers, cut short as the cap nears.

    Each net vote multiplies the odds that the leader is the commoner answer by about the same
    factor, so the cheapest test for a given risk is a fixed margin. The factor is about 4, so
    above 64 the margin grows by one for each fourfold cap, which asks for that much less risk.

    A smaller lead will do once the samples that remain can hardly close it. If the two answers
    are equally likely, the gap is a fair walk over their share of those samples.
    """
    if drawn >= cap or leader == runner_up:
        return drawn >= cap
    walk = math.sqrt((cap - drawn) * (leader + runner_up) / drawn)
    needed = margin + max(0, math.log2(cap / 64) / 2)
    return leader - runner_up >= min(needed, deviations * walk)


RULES: Mapping[str, Rule] = {"beta": beta, "default": lead}


def top_two(answers: Iterable[Hashable | None]) -> tuple[int, int]:
    """The votes of the leader and of the runner-up. None is no answer, and does not vote."""
    counts = Counter(answer for answer in answers if answer is not None)
    leader, runner_up, *_ = *(count for _, count in counts.most_common(2)), 0, 0
    return leader, runner_up


def fewest_to_settle(settled: Rule, leader: int, runner_up: int, drawn: int, cap: int) -> int:
    """How many more samples the rule will take whatever they say. 0 if it is settled."""
    more = 0
    while not settled(leader + more, runner_up, drawn + more, cap):
        more += 1
    return more
