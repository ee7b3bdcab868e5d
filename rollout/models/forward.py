"""Reads a batch of texts with a decoder, computing each distinct token once.

The new tokens of many texts are packed into one sequence, with no padding. A mask lets each token
see only its own ancestors in the prefix tree, whether those are cached or in the same pass.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from transformers import DynamicCache
from transformers.models.auto import modeling_auto

from rollout.errors import UsageError
from rollout.models.prefix_cache import Ids, Node, PrefixCache, shared_length

# Each is tested to take its positions from `position_ids` and its context from the mask alone.
PACKABLE = frozenset(
    {
        *("gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "gpt_oss", "granite", "llama"),
        *("mistral", "mixtral", "olmo2", "olmo3", "phi", "phi3", "smollm3"),
        *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
    }
)


class BatchRow(NamedTuple):
    ids: Ids
    reads: tuple[int, ...]
    """The positions whose hidden states are wanted: at least one, in rising order."""


@dataclass
class Reading:
    hidden: torch.Tensor
    """[reads, hidden size], as the model's head takes them."""
    computed: int = 0
    """A token that several rows share counts for one of them."""
    kv: torch.Tensor | None = None
    """The whole row's keys and values, shaped as `Node.kv`, if asked for and `incremental`."""


class _Piece(NamedTuple):
    """The part of a row that one pass serves. It ends at `leaf`."""

    reading: Reading
    leaf: Node
    reads: list[int]
    wants_kv: bool


class Forward:
    """Runs the backbone of a transformers model. Use it from one thread at a time.

    A model whose cache cannot be shared (recurrent layers, or rotations that depend on the length
    of the text) reads every text whole, and `incremental` is False. Encoders are refused.

    Beyond `cache.max_bytes`, memory holds one text and one pass of `pass_tokens` tokens.
    """

    def __init__(self, model: Any, cache: PrefixCache, pass_tokens: int | None = None) -> None:
        self.cache = cache
        self.computed_tokens = 0
        self.padding_tokens = 0
        self._backbone = model.base_model
        self._device = model.device
        self._config = config = model.config
        if _is_encoder(config):
            raise UsageError(f"{config.model_type} is an encoder; use a decoder-only model")
        rope = str(getattr(config.get_text_config(), "rope_parameters", ""))
        self._length_matters = "'dynamic'" in rope or "'longrope'" in rope
        self.incremental = (
            config.model_type in PACKABLE
            and type(self._backbone).__module__.startswith("transformers.")
            and config._attn_implementation in ("sdpa", "eager")
            and not self._length_matters
        )
        self.pass_tokens = pass_tokens or (512 if self._device.type == "cpu" else 2048)
        # Masked attention is paid for too. Up to this context it costs less than the weights do.
        self._pass_context = max(2 * self.pass_tokens, 2 * config.get_text_config().hidden_size)
        names = inspect.signature(self._backbone.forward).parameters
        self._cache_argument = "cache" if "cache" in names else "past_key_values"

    @torch.inference_mode()
    def read(self, rows: Sequence[BatchRow], with_kv: bool = False) -> list[Reading]:
        """One reading per row. Its values do not depend on the other rows or on the cache."""
        if not self.incremental:
            return self._read_whole(rows)
        readings = self._read_packed(rows, with_kv)
        if rows and not torch.cat([reading.hidden for reading in readings]).isfinite().all():
            # No mask stops a NaN, so one row's overflow has spoiled its neighbours and the cache.
            for index, row in enumerate(rows):
                self.cache.clear()
                wasted = readings[index].computed
                [readings[index]] = self._read_packed([row], with_kv)
                readings[index].computed += wasted
            self.cache.clear()
        return readings

    def _read_packed(self, rows: Sequence[BatchRow], with_kv: bool) -> list[Reading]:
        readings = [Reading(self._no_states()) for _ in rows]
        for row in rows:
            self.cache.lookup(row.ids)  # Eviction spares what this batch is about to use.
        pieces: list[_Piece] = []
        previous: Ids = ()
        queries = context = 0
        try:
            # In sorted order, all that a row shares with earlier rows it shares with the last one.
            for index in sorted(range(len(rows)), key=lambda index: rows[index].ids):
                ids, reads = rows[index]
                context += len(ids) - shared_length(previous, ids)
                crowded = context > max(self._pass_context, 1.5 * len(ids))
                served = 0
                while served < len(ids):
                    leaf = self.cache.lookup(ids)
                    if crowded or queries >= self.pass_tokens:
                        self._run(pieces)
                        self.cache.evict(keep=leaf)
                        pieces, queries, context, crowded = [], 0, len(ids), False
                    # A position that an earlier pass computed has left no hidden state behind.
                    held = max((n.end for n in leaf.path() if n.kv is not None), default=0)
                    fresh = ids[leaf.end : leaf.end + self.pass_tokens - queries]
                    leaf = self.cache.grow(leaf, fresh) if fresh else leaf
                    wanted = [place for place in reads if served <= place < leaf.end]
                    cost = len(fresh) + sum(place < held for place in wanted)
                    served, queries = leaf.end, queries + cost
                    readings[index].computed += cost
                    pieces.append(
                        _Piece(readings[index], leaf, wanted, with_kv and served == len(ids))
                    )
                previous = ids
            self._run(pieces)
        except BaseException:
            self.cache.clear()  # It holds branches that will never be filled.
            raise
        self.cache.evict()
        return readings

    def _run(self, pieces: list[_Piece]) -> None:
        """One pass: fill the empty nodes on the pieces' paths, and serve their reads."""
        if not pieces:
            return
        paths = [piece.leaf.path() for piece in pieces]
        nodes = list(dict.fromkeys(node for path in paths for node in path))
        old = [node for node in nodes if node.kv is not None]
        new = [node for node in nodes if node.kv is None]
        queries = [(node, place) for node in new for place in range(node.start, node.end)]
        index_of = {query: index for index, query in enumerate(queries)}
        picks = []
        for piece, path in zip(pieces, paths, strict=True):
            for place in piece.reads:
                query = next(node for node in path if place < node.end), place
                picks.append(index_of.get(query, len(queries)))
                if query not in index_of:
                    queries.append(query)

        past = _Past([node.kv for node in old if node.kv is not None])
        positions = self._tensor([place for _, place in queries])
        hidden = self._backbone(
            input_ids=self._tensor([[node.ids[place - node.start] for node, place in queries]]),
            position_ids=positions[None],
            attention_mask=self._mask(old + new, [node for node, _ in queries], positions, past),
            use_cache=True,
            **{self._cache_argument: past},
        ).last_hidden_state[0]
        self.computed_tokens += len(queries)

        kv = torch.stack([layer.to(self._device) for layer in past.added])
        for node in new:
            first = index_of[node, node.start]
            self.cache.fill(node, kv[..., first : first + len(node.ids), :])
        states = hidden[picks].to(self._device).split([len(piece.reads) for piece in pieces])
        for piece, state in zip(pieces, states, strict=True):
            piece.reading.hidden = torch.cat([piece.reading.hidden, state])
            if piece.wants_kv:
                piece.reading.kv = self.cache.gather(piece.leaf)

    def _mask(
        self, nodes: list[Node], askers: list[Node], positions: torch.Tensor, past: "_Past"
    ) -> torch.Tensor | dict[str, torch.Tensor]:
        """What each query may see of the tokens of `nodes`, which list parents first."""
        number = {node: index for index, node in enumerate(nodes)}
        lineage = torch.eye(len(nodes), dtype=torch.bool)
        for node, index in number.items():
            if node.parent in number:
                lineage[index] |= lineage[number[node.parent]]
        owners = torch.repeat_interleave(self._tensor([len(node.ids) for node in nodes]))
        places = torch.cat([torch.arange(node.start, node.end) for node in nodes]).to(self._device)
        seen = lineage.to(self._device)[self._tensor([number[node] for node in askers])][:, owners]
        seen &= places <= positions[:, None]

        def additive(kind: str) -> torch.Tensor:
            visible = seen
            if kind == "sliding_attention":
                visible = seen & (places > positions[:, None] - self._config.sliding_window)
            # A token that is read again sees its cached self; its new key stays hidden.
            shape = (1, 1, len(askers), past.tokens + len(askers))
            dtype = self._backbone.dtype
            mask = torch.full(shape, torch.finfo(dtype).min, dtype=dtype, device=self._device)
            mask[0, 0, :, : len(places)].masked_fill_(visible, 0)
            return mask

        kinds = _attention_kinds(self._config)
        return {kind: additive(kind) for kind in kinds} if len(kinds) > 1 else additive(*kinds)

    def _read_whole(self, rows: Sequence[BatchRow]) -> list[Reading]:
        """Rows of about one length share a pass. A decoder never sees the padding on its right."""
        readings = {}
        waiting = sorted(range(len(rows)), key=lambda index: len(rows[index].ids))
        while waiting:
            batch = [waiting.pop()]
            width = len(rows[batch[0]].ids)
            shortest = width if self._length_matters else 0.8 * width
            while waiting and len(rows[waiting[-1]].ids) >= shortest:
                if (len(batch) + 1) * width > 2 * self.pass_tokens:
                    break
                batch.append(waiting.pop())
            texts = [rows[index].ids for index in batch]
            padded = self._tensor([ids + ids[-1:] * (width - len(ids)) for ids in texts])
            hidden = self._backbone(input_ids=padded, use_cache=False).last_hidden_state
            for index, states in zip(batch, hidden, strict=True):
                ids, reads = rows[index]
                readings[index] = Reading(states[list(reads)].to(self._device), len(ids))
                self.computed_tokens += len(ids)
                self.padding_tokens += width - len(ids)
        return [readings[index] for index in range(len(rows))]

    def _tensor(self, values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, device=self._device)

    def _no_states(self) -> torch.Tensor:
        shape = (0, self._config.hidden_size)
        return torch.empty(shape, dtype=self._backbone.dtype, device=self._device)


class _Past(DynamicCache):  # type: ignore[misc]
    """Joins the cached nodes one layer at a time, so that no second copy of them all is made."""

    def __init__(self, parts: list[torch.Tensor]) -> None:
        super().__init__()
        self.tokens = sum(part.shape[-2] for part in parts)
        self.added: list[torch.Tensor] = []
        self._parts = parts

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer_idx: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.added.append(torch.cat([keys, values]))
        parts = [part[layer_idx].to(keys.device) for part in self._parts]
        joined = torch.cat([*parts, self.added[-1]], dim=-2)
        return joined[:1], joined[1:]


def _attention_kinds(config: Any) -> set[str]:
    if kinds := getattr(config, "layer_types", None):
        return set(kinds)
    slides = config.model_type in ("mistral", "mixtral", "phi3", "qwen3_moe")
    return {"sliding_attention" if slides and config.sliding_window else "full_attention"}


def _is_encoder(config: Any) -> bool:
    return bool(
        config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        or getattr(config, "is_encoder_decoder", False)
        or getattr(config, "use_bidirectional_attention", None) in (True, "all")
        or not getattr(config, "is_causal", True)
    )
