"""The keys and values of the rows that are being decoded, and one step of the model over them.

Rows of about one length share a shelf, whose width is a power of two. A step writes each row's new
key and value in place. The model's layers see all rows at once, but attention runs shelf by shelf,
so one long row makes no short row read padding.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import torch
from transformers import AttentionInterface

Key = TypeVar("Key", bound=Hashable)

_NARROWEST = 128
_ATTENTION = "rollout_shelves"


class _Shelf(Generic[Key]):
    """Its rows fill the first slots, with no gap."""

    def __init__(self, width: int, like: torch.Tensor) -> None:
        layers, _, heads, _, size = like.shape
        self.width = width
        self.layers = [like.new_empty(2, 0, heads, width, size) for _ in range(layers)]
        self.keys: list[Key] = []
        self.lengths: list[int] = []

    @property
    def slots(self) -> int:
        return self.layers[0].shape[1]

    def resize(self, slots: int) -> None:
        """One layer at a time, so that the old and the new never both exist whole."""
        for index, old in enumerate(self.layers):
            new = self.layers[index] = old.new_empty(2, slots, *old.shape[2:])
            new[:, : len(self.keys)] = old[:, : len(self.keys)]

    def write(self, slot: int, kv: Sequence[torch.Tensor] | torch.Tensor) -> None:
        self.lengths[slot] = length = kv[0].shape[-2]
        for layer, part in zip(self.layers, kv, strict=True):
            layer[:, slot, :, :length] = part
            layer[:, slot, :, length:] = 0  # No mask would hide a NaN left here.

    def read(self, slot: int) -> list[torch.Tensor]:
        return [layer[:, slot, :, : self.lengths[slot]] for layer in self.layers]

    def remove(self, slot: int) -> None:
        if slot < len(self.keys) - 1:
            self.write(slot, self.read(len(self.keys) - 1))
            self.keys[slot] = self.keys[-1]
        del self.keys[-1], self.lengths[-1]
        if len(self.keys) <= self.slots // 3:
            self.resize(len(self.keys) * 3 // 2)


class Batch(Generic[Key]):
    """Holds at most `max_tokens` tokens' keys and values, or else one row.

    `like` is the keys and values of any text, shaped as the prefix cache holds them.
    """

    def __init__(self, model: Any, like: torch.Tensor, max_tokens: int) -> None:
        self.max_tokens = max_tokens
        self._model = model
        self._like = like
        self._shelves: dict[int, _Shelf[Key]] = {}
        self._shelf_of: dict[Key, _Shelf[Key]] = {}
        layers = sys.modules[type(model).__module__]
        self._attention = AttentionInterface().get_interface(
            model.config._attn_implementation, layers.eager_attention_forward
        )

    def __len__(self) -> int:
        return len(self._shelf_of)

    @property
    def keys(self) -> list[Key]:
        """The rows, in the order in which `step` takes and returns them."""
        return [key for shelf in self._shelves.values() for key in shelf.keys]

    @property
    def tokens(self) -> int:
        return sum(shelf.slots * shelf.width for shelf in self._shelves.values())

    def reserve(self, key: Key, length: int) -> bool:
        """Make room for a row of `length` tokens and its next one, if memory allows."""
        width = max(_NARROWEST, 1 << length.bit_length())
        if width not in self._shelves:
            self._shelves[width] = _Shelf(width, self._like)
        shelf = self._shelves[width]
        if len(shelf.keys) == shelf.slots:
            spare = max((self.max_tokens - self.tokens) // width, 0 if self._shelf_of else 1)
            if not spare:
                return False
            shelf.resize(shelf.slots + min(spare, shelf.slots // 2 + 1))
        shelf.keys.append(key)
        shelf.lengths.append(0)
        self._shelf_of[key] = shelf
        return True

    def fill(self, key: Key, kv: torch.Tensor) -> None:
        shelf = self._shelf_of[key]
        shelf.write(shelf.keys.index(key), kv)

    def remove(self, key: Key) -> torch.Tensor:
        """Take a row out, and return its keys and values."""
        shelf = self._shelf_of.pop(key)
        slot = shelf.keys.index(key)
        kv = torch.stack(shelf.read(slot))
        shelf.remove(slot)
        return kv

    def full(self) -> list[Key]:
        """The rows that have no room for another token. Remove them before the next step."""
        return [
            key
            for shelf in self._shelves.values()
            for key, length in zip(shelf.keys, shelf.lengths, strict=True)
            if length == shelf.width
        ]

    def step(self, tokens: Sequence[int]) -> torch.Tensor:
        """Add one token to each row, and return the logits of the next: [rows, vocabulary]."""
        shelves = [shelf for shelf in self._shelves.values() if shelf.keys]
        lengths = [length for shelf in shelves for length in shelf.lengths]
        ids, positions = torch.tensor([tokens, lengths], device=self._like.device)
        config = self._model.config
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            logits: torch.Tensor = self._model(
                input_ids=ids[:, None],
                position_ids=positions[:, None],
                use_cache=False,
                step=_Step(shelves, positions, self._attention, config),
            ).logits
        finally:
            config._attn_implementation = usual
        for shelf in shelves:
            shelf.lengths = [length + 1 for length in shelf.lengths]
        return logits[:, 0]


class _Step:
    """Stands in for the model's attention, and calls it once for each shelf."""

    def __init__(
        self,
        shelves: Sequence[_Shelf[Any]],
        positions: torch.Tensor,
        attention: Callable[..., tuple[torch.Tensor, Any]],
        config: Any,
    ) -> None:
        self._shelves = shelves
        self._sizes = [len(shelf.keys) for shelf in shelves]
        self._positions = positions.split(self._sizes)
        self._slots = [torch.arange(size, device=positions.device) for size in self._sizes]
        self._attention = attention
        self._config = config
        self._masks: dict[int | None, list[torch.Tensor]] = {}

    def attend(
        self, module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, **extra: Any
    ) -> torch.Tensor:
        window = extra.get("sliding_window")
        if kinds := getattr(self._config, "layer_types", None):
            slides = kinds[module.layer_idx] == "sliding_attention"
            window = self._config.sliding_window if slides else None
        if window not in self._masks:
            self._masks[window] = [
                _mask(positions, max(shelf.lengths) + 1, window, query.dtype)
                for shelf, positions in zip(self._shelves, self._positions, strict=True)
            ]
        queries = query.split(self._sizes)
        added = torch.cat([key, value], dim=2).transpose(1, 2).split(self._sizes)
        outputs = []
        for index, (shelf, mask) in enumerate(zip(self._shelves, self._masks[window], strict=True)):
            layer = shelf.layers[module.layer_idx]
            layer[:, self._slots[index], :, self._positions[index]] = added[index]
            keys, values = layer[:, : self._sizes[index], :, : mask.shape[-1]]
            outputs.append(self._attention(module, queries[index], keys, values, mask, **extra)[0])
        return torch.cat(outputs)


def _mask(positions: torch.Tensor, size: int, window: int | None, dtype: Any) -> torch.Tensor:
    behind = positions[:, None, None, None] - torch.arange(size, device=positions.device)
    hidden = (behind < 0) | (behind >= (window or size))
    return torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, torch.finfo(dtype).min)


def _attend(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, step: _Step, **extra: Any
) -> tuple[torch.Tensor, None]:
    return step.attend(module, query, key, value, **extra), None


AttentionInterface.register(_ATTENTION, _attend)
