import itertools
from array import array

from hypothesis import given
from hypothesis import strategies as st

from rollout.core.generation import Completion
from rollout.core.trace import Trace

VOCABULARY = ["a", "bb", ".\n\n", "\n", " ccc"]
tokens = st.lists(st.integers(0, len(VOCABULARY) - 1), min_size=1, max_size=12)


def decode(ids):
    return "".join(VOCABULARY[i] for i in array("i", ids))


def completion(ids, already=""):
    pieces = [VOCABULARY[i] for i in ids]
    offsets = array("i", itertools.accumulate(map(len, pieces)))
    text = "".join(pieces).removeprefix(already)
    return Completion(text, "stop", 1, 1, ids=array("i", ids).tobytes(), offsets=offsets.tobytes())


@given(tokens, tokens, st.data())
def test_a_cut_keeps_every_whole_token_and_no_more(first, second, data):
    trace = Trace().plus(completion(first)).plus(completion(second))
    end = data.draw(st.integers(0, len(trace.text)))
    prefix = trace.cut(end).prefix()
    assert prefix.text == trace.text[:end]
    assert decode(prefix.ids) == prefix.text[: prefix.covered]
    following = trace.ids[: len(prefix.ids) + 4]
    assert following == prefix.ids or len(decode(following)) > end


def test_a_cut_inside_a_token_can_be_continued_and_cut_again():
    trace = Trace().plus(completion([0, 2, 1])).cut(2)
    assert (trace.text, trace.covered) == ("a.", 1)
    trace = trace.plus(completion([2, 4], already="."))
    assert trace.text == decode(trace.ids) == "a.\n\n ccc"
    assert decode(trace.cut(4).ids) == "a.\n\n"


def test_bytes_of_the_next_character_are_left_out():
    ids, offsets = array("i", [5, 6, 7]).tobytes(), array("i", [1, 1, 2]).tobytes()
    assert Trace("aé", ids=ids, offsets=offsets, covered=2).cut(1).ids == ids[:4]


def test_another_tokenizer_gets_only_text():
    trace = Trace(tokenizer="one").plus(completion([0, 1]))
    assert trace.read_by("one").ids
    assert (trace.read_by("two").prefix().ids, trace.read_by("two").covered) == (b"", 0)
