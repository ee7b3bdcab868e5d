"""Keys for the requests of a long search, which cost what a request adds to its parent's.

A long start enters the key as its digest, which a rope gives without reading all of it. The key
depends on the request alone, whether or not that is held in ropes. Runs of format 1 have no such
keys. Stored runs depend on everything here, so it never changes.
"""

from collections.abc import Callable

from rollout.base.hashing import digest_after
from rollout.core.generation import Prefix
from rollout.core.rope import Rope
from rollout.core.trace import SharedPrefix, text_length

LONG_CHARACTERS = 2048
LONG_STEPS = 8
_DIGEST = b"\xff"
"""No text's encoding begins with it."""


def prefix_parts(prefix: Prefix, abridged: bool) -> tuple[str | bytes, bytes]:
    """What stands for a prefix's text and ids in its request's key."""
    if not abridged or text_length(prefix) < LONG_CHARACTERS:
        return prefix.text, prefix.ids
    if isinstance(prefix, SharedPrefix):
        text, ids = prefix.shared_text, prefix.shared_ids
    else:
        text, ids = Rope(prefix.text), Rope(prefix.ids)
    return _DIGEST + text.digest(), ids.digest()


def abridged_score_keys(
    verifier: str, problem: str, scored: Rope[tuple[str, ...]], finished: bool
) -> Callable[..., str]:
    """Gives the key of the steps that are `scored` and then of those that it is called with."""
    return digest_after(verifier, _DIGEST + scored.digest(), str(finished), problem)
