"""Loads a reward model with its head, which turns a hidden state into one logit."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from rollout.models.loading import load_model
from rollout.verifiers.formats.format import Format, Labels
from rollout.verifiers.scoring import Prediction

HeadFunction = Callable[[torch.Tensor], torch.Tensor]
"""From [reads, hidden size] in float32 to the log-odds of good against bad, [reads]."""
Predictor = Callable[[torch.Tensor], list[Prediction]]
"""From [reads, hidden size] to what the model would write at each read."""

_READS_AT_ONCE = 64
"""Bounds the memory of logits over the whole vocabulary."""


class QwenPrmModel(transformers.Qwen2PreTrainedModel):  # type: ignore[misc]
    _keys_to_ignore_on_load_unexpected = ("lm_head",)

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        size = config.hidden_size
        self.model = transformers.Qwen2Model(config)
        self.score = nn.Sequential(nn.Linear(size, size), nn.ReLU(), nn.Linear(size, 2))
        self.post_init()


class SkyworkPrmModel(transformers.Qwen2PreTrainedModel):  # type: ignore[misc]
    _keys_to_ignore_on_load_unexpected = ("lm_head",)

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.model = transformers.Qwen2Model(config)
        self.v_head = nn.ModuleDict({"summary": nn.Linear(config.hidden_size, 1)})
        self.post_init()


_MODELS = {
    "tokens": (transformers.AutoModelForCausalLM, ()),
    "sequence": (transformers.AutoModelForSequenceClassification, ("score",)),
    "token_classifier": (transformers.AutoModelForTokenClassification, ("score", "classifier")),
    "qwen_prm": (QwenPrmModel, ("score",)),
    "skywork_prm": (SkyworkPrmModel, ("v_head.summary",)),
}
"""Each head's model class, and the names that its layer goes by."""


def load_reward_model(format: Format, folder: Path) -> tuple[Any, HeadFunction]:
    labels = format.labels if format.head == "tokens" else None
    model_class, names = _MODELS[format.head]
    model = load_model(model_class, format.config, folder)
    if labels:
        return model, _label_head(model, format, labels)
    layers = dict(model.named_modules())
    if not (found := [layers[name] for name in names if name in layers]):
        raise format.misfit(f'a {type(model).__name__} has no layer named "{names[0]}"')
    if format.head in ("sequence", "token_classifier"):
        _check_classifier(model, format, found[0])
    layer = found[0].float()
    return model, lambda hidden: log_odds(layer(hidden))


def label_predictor(model: Any, labels: Labels) -> Predictor:
    """Unlike the head, this needs the whole output layer."""
    layer, ids = model.get_output_embeddings(), [*labels.good, *labels.bad]

    def predict(hidden: torch.Tensor) -> list[Prediction]:
        predictions: list[Prediction] = []
        for part in hidden.split(_READS_AT_ONCE):
            chances = output_logits(model, layer(part.to(layer.weight.dtype)).float()).softmax(-1)
            of_labels, likeliest = chances[:, ids].sum(-1), chances.argmax(-1)
            predictions += map(Prediction, of_labels.tolist(), likeliest.tolist())
        return predictions

    return predict


def output_logits(model: Any, raw: torch.Tensor) -> torch.Tensor:
    """What a language model makes of its output layer's values: some scale them, or cap them."""
    config = model.config.get_text_config()
    scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
    raw = raw if scale == 1 else raw * scale
    cap = getattr(config, "final_logit_softcapping", None)
    return cap * torch.tanh(raw / cap) if cap else raw


def log_odds(logits: torch.Tensor) -> torch.Tensor:
    """Of one label, its logit. Of two, the second against the first."""
    return logits[..., 0] if logits.shape[-1] == 1 else logits[..., 1] - logits[..., 0]


@torch.inference_mode()
def _check_classifier(model: Any, format: Format, layer: nn.Module) -> None:
    """A model's own code may pool or rescale, and then its layer alone gives other scores."""
    ids = format.ids("It is 2", start=True)
    probe = {"input_ids": torch.tensor([ids], device=model.device), "use_cache": False}
    ours = layer(model.base_model(**probe).last_hidden_state[0])[-1].float()
    theirs = model(**probe).logits.float().reshape(-1, len(ours))[-1]
    if (ours - theirs).abs().max() > 0.03 * theirs.abs().max() + 0.01:
        raise format.misfit("its scores are not those of its head at the last token")


@torch.inference_mode()
def _label_head(model: Any, format: Format, labels: Labels) -> HeadFunction:
    """Only the labels' rows of the output layer, checked once against the model's own logits."""
    ids = [*labels.good, *labels.bad]
    layer = model.get_output_embeddings()
    weight = layer.weight[ids].float()
    bias = None if layer.bias is None else layer.bias[ids].float()

    def logits(hidden: torch.Tensor) -> torch.Tensor:
        return output_logits(model, nn.functional.linear(hidden, weight, bias))

    probe = {"input_ids": torch.tensor([ids], device=model.device), "use_cache": False}
    ours = logits(model.base_model(**probe).last_hidden_state[0].float())
    theirs = model(**probe).logits[0, :, ids].float()
    if (ours - theirs).abs().max() > 0.03 * theirs.abs().max():
        raise format.misfit("its logits are not those of its output layer; use the vllm engine")

    def head(hidden: torch.Tensor) -> torch.Tensor:
        good, bad = logits(hidden).split([len(labels.good), len(labels.bad)], dim=-1)
        return torch.logsumexp(good, -1) - torch.logsumexp(bad, -1)

    return head
