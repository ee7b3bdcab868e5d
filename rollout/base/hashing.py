"""Stable hashes, and a map of them that costs 16 bytes an entry."""

from collections.abc import Callable, Iterable
from hashlib import blake2b

import numpy as np
import numpy.typing as npt


def digest(*parts: str | bytes, size: int = 16) -> str:
    """A hex hash of `parts`, the same in every process and release."""
    return fed(blake2b(digest_size=size), parts).hexdigest()


def digest_after(*first: str | bytes) -> Callable[..., str]:
    """`digest` of `first` and then of the parts that it is called with. `first` is read once."""
    state = fed(blake2b(digest_size=16), first)
    return lambda *parts: fed(state.copy(), parts).hexdigest()


def fed(state: blake2b, parts: Iterable[str | bytes]) -> blake2b:
    """`state`, once it has read each part with its length."""
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        state.update(len(data).to_bytes(8, "little") + data)
    return state


def hash63(text: str) -> int:
    """A hash of `text` that fits a signed 64-bit integer, as seeds and Parquet need."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "little") >> 1


class HashIndex:
    """Maps 63-bit hashes to 63-bit values. A dict of a million such pairs takes six times more."""

    _MERGE_AT = 32_768

    def __init__(self) -> None:
        self._keys: npt.NDArray[np.int64] = np.empty(0, np.int64)
        self._values: npt.NDArray[np.int64] = np.empty(0, np.int64)
        self._recent: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._keys) + len(self._recent)

    def __contains__(self, key: int) -> bool:
        return self.get(key) is not None

    def count_congruent(self, remainder: int, modulus: int) -> int:
        """How many keys leave this remainder."""
        recent = sum(key % modulus == remainder for key in self._recent)
        return recent + int(np.count_nonzero(self._keys % modulus == remainder))

    def get(self, key: int) -> int | None:
        if key in self._recent:
            return self._recent[key]
        if not len(self._keys):
            return None
        place = self._keys.searchsorted(key)
        if place < len(self._keys) and self._keys[place] == key:
            return int(self._values[place])
        return None

    def add(self, key: int, value: int) -> None:
        """Add a key that is not present yet."""
        self._recent[key] = value
        if len(self._recent) >= self._MERGE_AT:
            keys = sorted(self._recent)
            places = self._keys.searchsorted(keys)
            self._keys = np.insert(self._keys, places, keys)
            self._values = np.insert(self._values, places, [self._recent[key] for key in keys])
            self._recent = {}
