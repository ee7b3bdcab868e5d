import random
from array import array

import pytest

from rollout.core.pieces import Piece, Place, continued, longest_start
from tests.support.engines import request


def cut(ids, rng, place):
    """The ids after `place`, in pieces."""
    pieces = []
    while place.tokens < len(ids):
        some = ids[place.tokens : place.tokens + rng.randint(1, 9)]
        packed = array("i", some).tobytes(), array("f", some).tobytes()
        pieces.append(Piece(*packed, start=place.tokens, checksum=place.checksum))
        place = pieces[-1].end
    return pieces


@pytest.mark.parametrize("seed", range(50))
def test_two_tries_are_never_spliced_and_nothing_follows_a_gap(seed):
    rng = random.Random(seed)
    first = rng.choices(range(1000), k=60)
    pieces = cut(first, rng, Place())
    fork = rng.choice(pieces)
    second = first[: fork.start] + rng.choices(range(1000, 2000), k=rng.randint(1, 60))
    pieces += cut(second, rng, Place(fork.start, fork.checksum))
    rng.shuffle(pieces)
    assert longest_start(pieces * 2).tokens == max(len(first), len(second))
    kept = longest_start(pieces[2:])
    ids = list(array("i", kept.ids))
    assert ids in (first[: len(ids)], second[: len(ids)])
    assert list(array("f", kept.logprobs)) == ids


def test_a_request_is_continued_again_and_again():
    asked, ids = request("q"), list(range(40))
    first, *rest = cut(ids, random.Random(0), Place())
    again = continued(continued(asked, [first]), rest)
    assert (again.plain(), list(array("i", again.kept.ids))) == (asked, ids)
    assert again.kept.end == rest[-1].end
