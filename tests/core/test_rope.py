import gc
import pickle
import random

import pytest

from rollout.core.rope import Rope
from rollout_actors.wire import Receiver, Sender


@pytest.mark.parametrize("kind", ["".join, lambda letters: "".join(letters).encode(), tuple])
def test_a_rope_is_the_sum_of_its_pieces(kind):
    rng = random.Random(0)
    pairs = [(Rope(kind([])), kind([]))]
    for _ in range(400):
        rope, whole = rng.choice(pairs[-4:])
        added = kind(rng.choices("ab", k=rng.randrange(3)))
        pairs.append((rope + added, whole + added))
    for (rope, whole), (other, start) in zip(pairs, rng.choices(pairs, k=401), strict=True):
        assert (rope.whole(), len(rope)) == (whole, len(whole))
        rest = whole[len(start) :] if whole[: len(start)] == start else None
        assert rope.beyond(other) == rope.beyond(Rope(start)) == rest
        assert other.grown_to(whole).whole() == whole


def test_a_deep_rope_is_pickled_and_freed():
    rope = Rope("")
    for _ in range(50_000):
        rope += "a"
    assert pickle.loads(pickle.dumps(rope)).whole() == "a" * 50_000


def test_a_replica_is_sent_only_what_it_lacks_and_forgets_what_the_scheduler_has():
    sender, receiver = Sender(), Receiver()
    rope = Rope("a" * 10_000)
    assert receiver.loads(sender.dumps(rope)).whole() == rope.whole()
    for _ in range(3):
        rope = rope + "b" + "c"
        mail = sender.dumps([rope, rope + "d"])
        assert len(mail) < 300
        assert [each.whole() for each in receiver.loads(mail)] == [rope.whole(), rope.whole() + "d"]

    assert Receiver().loads(Sender().dumps(rope)).whole() == rope.whole()
    del rope
    gc.collect()
    receiver.loads(sender.dumps([]))
    assert len(receiver) == 0


@pytest.mark.parametrize("kind", ["".join, lambda letters: "".join(letters).encode(), tuple])
def test_a_digest_and_an_end_do_not_depend_on_the_links(kind):
    rng = random.Random(0)
    ropes, digests = [Rope(kind([]))], {}
    for _ in range(300):
        rope = rng.choice(ropes[-4:]) + kind(rng.choices("aé", k=rng.randrange(3)))
        ropes.append(rope)
        whole, least = rope.whole(), rng.randrange(1, 9)
        assert rope.end(least)[-least:] == whole[-least:]
        if rng.random() < 0.5:
            assert rope.digest() == Rope(whole).digest()
            assert digests.setdefault(rope.digest(), whole) == whole
