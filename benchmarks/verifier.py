"""Scores recorded search trees incrementally and by whole prefixes, and compares time and memory.

    python -m benchmarks.verifier

It needs only torch and transformers, and downloads nothing. The weights are random: on a GPU they
have Qwen2.5-7B's shape in bfloat16, and on a CPU a tiny shape in float32. tree.jsonl has the
branches and step lengths of a real beam search, and the tokens that fill them are random.
"""

import contextlib
import json
import random
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, Qwen2Config

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.harness import Timed, compare, options
from rollout.models.forward import BatchRow, Forward
from rollout.models.prefix_cache import Ids, PrefixCache

SHAPES = {
    # Vocabulary, hidden size, feed-forward size, layers, heads, key-value heads.
    "cpu": (4096, 256, 1024, 4, 4, 2),
    "cuda": (152_064, 3584, 18_944, 28, 28, 4),
}
TREES = Path(__file__).with_name("tree.jsonl")
WHOLE_BATCH_TOKENS = {"cpu": 2048, "cuda": 16_384}
TOLERANCE = {"cpu": 1e-4, "cuda": 0.05}

Reader = Callable[[list[Ids]], tuple[torch.Tensor, int]]
"""From texts to the hidden state of each one's last token, and the number of tokens computed."""


def random_model(device: str) -> Any:
    vocabulary, hidden, inner, layers, heads, shared = SHAPES[device]
    config = Qwen2Config(
        vocab_size=vocabulary,
        hidden_size=hidden,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=shared,
    )
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    with torch.device(device):
        return AutoModel.from_config(config, dtype=dtype).eval()


def search_tree(problems: int, depth: int) -> list[list[Ids]]:
    """For each round of a beam search, the texts that it scores."""
    rng = random.Random(0)

    def tokens(count: int) -> Ids:
        return tuple(rng.choices(range(4096), k=count))

    rounds: list[list[Ids]] = [[] for _ in range(depth)]
    for tree in map(json.loads, TREES.read_text().splitlines()[:problems]):
        texts = [tokens(tree["problem"])]
        for scored, steps in zip(rounds, tree["rounds"], strict=False):
            texts = [texts[parent] + tokens(length) for parent, length in steps]
            scored += texts
    return list(filter(None, rounds))


def incremental(model: Any, cache_gib: float) -> Reader:
    forward = Forward(model, PrefixCache(int(cache_gib * 2**30)))

    def read(texts: list[Ids]) -> tuple[torch.Tensor, int]:
        readings = forward.read([BatchRow(ids, (len(ids) - 1,)) for ids in texts])
        return torch.cat([r.hidden for r in readings]), sum(r.computed for r in readings)

    return read


def whole_prefixes(model: Any) -> Reader:
    """The usual way, done well: sorted batches, no mask, no cache and no vocabulary logits."""

    def read(texts: list[Ids]) -> tuple[torch.Tensor, int]:
        states, waiting = {}, sorted(texts, key=len, reverse=True)
        while waiting:
            width = len(waiting[0])
            size = max(WHOLE_BATCH_TOKENS[model.device.type] // width, 1)
            batch, waiting = waiting[:size], waiting[size:]
            padded = [ids + (0,) * (width - len(ids)) for ids in batch]
            output = model(torch.tensor(padded, device=model.device), use_cache=False)
            for ids, hidden in zip(batch, output.last_hidden_state, strict=True):
                states[ids] = hidden[len(ids) - 1].clone()
        return torch.stack([states[ids] for ids in texts]), sum(map(len, texts))

    return read


@contextlib.contextmanager
def side(reader: Callable[[], Reader], rounds: list[list[Ids]], head: torch.Tensor):
    """Each turn has a new reader, and so an empty cache."""

    def turn(pair: int) -> Timed:
        read = reader()
        if head.is_cuda:
            torch.cuda.reset_peak_memory_stats()
        started = time.perf_counter()
        results = [read(texts) for texts in rounds]
        scores = (torch.cat([hidden for hidden, _ in results]).float() @ head).sigmoid().cpu()
        seconds = time.perf_counter() - started
        counts = f"{sum(count for _, count in results):,} tokens; {peak_memory(head.is_cuda)}"
        return Timed(len(scores), "scores", seconds, counts, scores)

    reader()(rounds[0])[0].cpu()
    yield turn


def peak_memory(on_gpu: bool) -> str:
    if on_gpu:
        return f"{torch.cuda.max_memory_allocated() / 2**30:.2f} GiB peak on the GPU"
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return f"{peak / 2**30:.2f} GiB peak of the process so far"


@torch.inference_mode()
def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = "cuda" if on_gpu else "cpu"
    args = options(__doc__, problems=16 if on_gpu else 4, depth=10, cache_gib=4.0)

    torch.manual_seed(0)
    model = random_model(device)
    head = torch.randn(model.config.hidden_size, device=device) / model.config.hidden_size**0.5
    rounds = search_tree(args.problems, args.depth)
    where = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} cores"
    print(f"{model.num_parameters() / 1e6:,.0f}M random parameters in {model.dtype} on {where}")
    sides = {
        "incremental": side(lambda: incremental(model, args.cache_gib), rounds, head),
        "whole-prefixes": side(lambda: whole_prefixes(model), rounds, head),
    }
    results = compare(sides, args, {"whole-prefixes": 6} if on_gpu else {})
    if len(results) == len(sides):
        pairs = zip(*results.values(), strict=True)
        gap = torch.stack([a.output - b.output for a, b in pairs]).abs().max().item()
        if not gap <= TOLERANCE[device]:
            sys.exit(f"the scores differ by {gap:.1e}, which is more than {TOLERANCE[device]}")
        print(f"the scores agree: they differ by at most {gap:.1e}")


if __name__ == "__main__":
    main()
