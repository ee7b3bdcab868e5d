import torch
from hypothesis import given
from hypothesis import strategies as st

from rollout.models.prefix_cache import PrefixCache, shared_length

TOKEN_BYTES = 8
texts = st.lists(st.integers(0, 2), min_size=1, max_size=8).map(tuple)


def kv_of(ids):
    """Each token's entry names the whole prefix that ends at it."""
    codes = [int("1" + "".join(map(str, ids[: end + 1])), 3) for end in range(len(ids))]
    return torch.tensor(codes, dtype=torch.float32).expand(1, 2, 1, -1)[..., None]


@given(st.lists(texts, max_size=12), texts)
def test_it_holds_each_prefix_once_and_finds_the_longest(held, asked):
    cache = PrefixCache(10**6)
    for ids in held:
        cache.insert(ids, kv_of(ids))
    assert cache.lookup(asked).end == max((shared_length(ids, asked) for ids in held), default=0)
    prefixes = {ids[: end + 1] for ids in held for end in range(len(ids))}
    assert cache.bytes == TOKEN_BYTES * len(prefixes)


@given(st.lists(st.tuples(texts, texts), max_size=20), st.integers(0, 20))
def test_it_stays_within_its_bound_and_what_it_keeps_is_right(turns, tokens):
    cache = PrefixCache(tokens * TOKEN_BYTES)
    for added, asked in turns:
        cache.insert(added, kv_of(added))
        assert cache.bytes <= cache.max_bytes
        node = cache.lookup(asked)
        if node.end:
            assert torch.equal(cache.gather(node), kv_of(asked[: node.end]))
            assert all(n.kv.untyped_storage().nbytes() == n.kv.nbytes for n in node.path())


def test_the_least_recently_used_branch_goes_first():
    cache = PrefixCache(6 * TOKEN_BYTES)
    first, second, third = (0, 0, 0, 0), (0, 0, 1, 1), (0, 0, 2, 2)
    cache.insert(first, kv_of(first))
    cache.insert(second, kv_of(second))
    cache.lookup(first)
    cache.insert(third, kv_of(third))
    assert [cache.lookup(ids).end for ids in (first, second, third)] == [4, 2, 4]
