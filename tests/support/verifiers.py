"""Tiny verifiers with random weights, in the files that their real counterparts have."""

import asyncio
import json
from itertools import chain
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

from rollout.config.verifier import VerifierConfig
from rollout.core.scoring import ScoreRequest
from rollout.verifiers import build_verifier, resolve_verifier
from rollout.verifiers.formats.judge import Judge
from rollout.verifiers.scoring import load_format
from tests.support.models import tiny_model

SEQUENCE = transformers.AutoModelForSequenceClassification
CAUSAL = transformers.AutoModelForCausalLM
KINDS = {
    "judge": ("llama", CAUSAL, {}),
    "math_shepherd": ("mistral", CAUSAL, {"sliding_window": 96}),
    "rlhflow": ("llama", CAUSAL, {}),
    "qwen_prm": ("qwen2", CAUSAL, {}),
    "skywork_prm": ("qwen2", CAUSAL, {}),
    "trl": ("qwen2", transformers.AutoModelForTokenClassification, {"num_labels": 2}),
    "sequence_classifier": ("qwen3", SEQUENCE, {"num_labels": 1}),
    "step_classifier": ("llama", SEQUENCE, {"num_labels": 1}),
}
LLAMA_3_TOKENS = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
LLAMA_3_TURNS = (
    "{{ bos_token }}{% for turn in messages %}"
    "<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n{{ turn.content }}<|eot_id|>"
    "{% endfor %}"
)


def tiny_verifier(folder, format="qwen_prm", *, context=8192, **tokenizer_options):
    """Save a model of `format`'s own architecture, and return the folder as a string.

    The default is a tag format. Its config.json records the format, so `verifier.model` is enough.
    """
    architecture, model_class, settings = KINDS[format]
    record = {"format": format} | ({"separator": "\n"} if format == "trl" else {})
    settings = settings | {"max_position_embeddings": context, "rollout": record}
    tokens = {"qwen_prm": ["<extra_0>"], "rlhflow": LLAMA_3_TOKENS}.get(format, ())
    options = {"settings": settings, "tokens": tokens} | tokenizer_options
    tiny_model(folder, architecture, model_class, **options)
    if format == "judge":
        _make_it_answer(folder)
    if format == "rlhflow":
        Path(folder, "chat_template.jinja").write_text(LLAMA_3_TURNS)
    if format == "qwen_prm":
        _add_head(folder, "Qwen2ForProcessRewardModel", {"score.0": 64, "score.2": 2})
    if format == "skywork_prm":
        _add_head(folder, "Qwen2ForRewardModel", {"v_head.summary": 1})
    if format == "trl":
        _add_head(folder, "Qwen2ForTokenClassification", {"score": 2})
    return str(folder)


def _make_it_answer(folder):
    """One coordinate of the hidden state is always positive, and raises Yes and No alike."""
    path = Path(folder, "model.safetensors")
    weights = {name: weight.clone() for name, weight in load_file(path).items()}
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    spelled = [tokenizer.encode(word, add_special_tokens=False) for word in chain(*Judge.words)]
    weights["model.embed_tokens.weight"][:, 0] = 1
    for name, weight in weights.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            weight[0] = 0
    weights["lm_head.weight"][[ids[0] for ids in spelled if len(ids) == 1], 0] = 100
    save_file(weights, path, {"format": "pt"})


def _add_head(folder, architecture, layers):
    """`layers` maps names to output sizes. The remote code that config.json names is absent."""
    path = Path(folder, "model.safetensors")
    weights = load_file(path)
    for name, size in layers.items():
        weights[f"{name}.weight"] = torch.randn(size, 64) * 0.2
        weights[f"{name}.bias"] = torch.randn(size) * 0.5
    save_file({name: w.clone() for name, w in weights.items()}, path, {"format": "pt"})
    remote = {"AutoConfig": "remote.Config", "AutoModel": "remote.Model"}
    edit_settings(folder, architectures=[architecture], auto_map=remote)


def edit_settings(folder, **changes):
    path = Path(folder, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def distinct_tokens(folder, solutions, **keys):
    """The size of the prefix tree of the formatted `solutions`, each a (problem, steps).

    A judge's questions are left out. `keys` are further keys of the verifier's config.
    """
    config = resolve_verifier(VerifierConfig(str(folder), engine="transformers", **keys))
    format = load_format(config, Path(folder))
    root, count = {}, 0
    for problem, steps in solutions:
        node = root
        for token in format.encode(problem.strip(), steps).ids:
            count += token not in node
            node = node.setdefault(token, {})
    return count


def scores_of(folder, solutions, **keys):
    """What the verifier in `folder` makes of each problem and its steps."""

    async def read():
        config = VerifierConfig(str(folder), dtype="float32", **keys)
        verifier = build_verifier(resolve_verifier(config))
        requests = [ScoreRequest(problem, tuple(steps)) for problem, steps in solutions]
        try:
            return await asyncio.gather(*map(verifier.run, requests))
        finally:
            await verifier.close()

    return asyncio.run(read())
