"""A model with its loss, as the trainer sees it, and as it is saved for replicas to load."""

import json
import math
import shutil
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

import torch
import transformers
from torch import Tensor, nn

from rollout.base.checks import BadValue
from rollout.config.training import TrainConfig
from rollout.models.files import support_files
from rollout.models.loading import read_weights
from rollout.models.settings import PROMPTING, is_classifier, read_settings
from rollout.training import losses
from rollout.training.encoding import VERIFIER_FORMAT
from rollout.training.probe import fit_head
from rollout.verifiers.heads import output_logits

_PROBED = ("input_ids", "targets", "target_weights", "rows")
_PROBES_PER_ROW = 16


class Learner(nn.Module):
    _keys_to_ignore_on_save = None  # The trainer reads this when a checkpoint lacks frozen weights.

    def __init__(self, config: TrainConfig, folder: Path, frozen_dtype: torch.dtype) -> None:
        super().__init__()
        self._config, self._folder = config, folder
        self._is_generator, rank = config.kind == "generator", config.training.lora_rank
        self.model = _load(config, folder, frozen_dtype if rank else torch.float32)
        self._merge = _add_lora(self.model, rank) if rank else None
        self._output: Any = None
        if self._is_generator:
            self._output = self.model.get_output_embeddings()
            self._check_head()
        else:
            self.model.score.float().requires_grad_(True)
            if config.language_weight:
                self._output = _output_layer(config, folder, self.model)

    def forward(
        self, input_ids: Tensor, targets: Tensor, target_weights: Tensor, token_weights: Tensor
    ) -> dict[str, Tensor]:
        hidden = self.model.base_model(input_ids=input_ids, use_cache=False).last_hidden_state
        if self._is_generator:
            return {"loss": self._language_loss(hidden, input_ids, token_weights)}
        loss = self._verifier_loss(hidden, targets, target_weights)
        if self._config.language_weight and self.training:
            language = self._language_loss(hidden, input_ids, token_weights)
            loss = loss + self._config.language_weight * language
        return {"loss": loss}

    @torch.no_grad()
    def probe(self, pieces: Iterable[dict[str, Tensor]]) -> None:
        """Fit the head to the hidden states of these rows, unless the base brought one."""
        if is_classifier(self._folder):
            return
        device, found = self.model.device, []
        for piece in pieces:
            ids, targets, weights, order = (piece[key].to(device) for key in _PROBED)
            hidden = self.model.base_model(input_ids=ids, use_cache=False).last_hidden_state
            for states, wanted, weight, place in zip(hidden, targets, weights, order, strict=True):
                [places] = (~wanted.isnan()).nonzero(as_tuple=True)
                places = places.flip(0)[:: math.ceil(len(places) / _PROBES_PER_ROW)]
                found.append(
                    (int(place), states[places], wanted[places], weight.expand(len(places)))
                )
        # In the file's order, where a problem's rows are together and so are held out together.
        _, *columns = zip(*sorted(found, key=lambda row: row[0]), strict=True)
        self.model.score.weight[0] = fit_head(*map(torch.cat, columns))

    def state_dict(self, *_: Any, **__: Any) -> Any:
        """Only what is trained, and tied weights once, which is all that a checkpoint needs."""
        return {name: p.detach() for name, p in self.named_parameters() if p.requires_grad}

    def save(self, target: Path) -> None:
        """As a plain model in its base's precision, with the base's own tokenizer files."""
        if self._merge:
            self._merge()
        base, config = read_settings(self._folder), self._config
        if self._is_generator:
            prompting = {"chat": config.chat, "template_options": config.template_options}
            setattr(self.model.config, PROMPTING, prompting)
        else:
            record: dict[str, Any] = {"separator": config.separator, "aggregate": config.aggregate}
            if config.step_rule:
                record["steps"] = asdict(config.step_rule)
            self.model.config.rollout = {"format": VERIFIER_FORMAT, **record}
        dtype = getattr(torch, base.get("dtype") or base.get("torch_dtype") or "float32")
        self.model.to(dtype).save_pretrained(target)
        for path in support_files(self._folder):
            if path.name != "config.json":
                shutil.copyfile(path, target / path.name)
        if config.chat is False and not self._is_generator:
            _remove_template(target)

    def _language_loss(self, hidden: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        rows, places = weights.nonzero(as_tuple=True)
        wanted = hidden[rows, places - 1], ids[rows, places], weights[rows, places]
        return losses.next_token_loss(self._logits, self._output.out_features, *wanted)

    def _verifier_loss(self, hidden: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        rows, places = (~targets.isnan()).nonzero(as_tuple=True)
        with torch.autocast(hidden.device.type, enabled=False):
            logits = self.model.score(hidden[rows, places].float())[:, 0]
        given, config = (logits, targets[rows, places], weights[rows]), self._config
        if config.labels == "q":
            return losses.q_loss(*given, rows, config.discount, config.expectile)
        return losses.value_loss(*given)

    def _logits(self, hidden: Tensor) -> Tensor:
        raw = self._output(hidden).float()
        return output_logits(self.model, raw)

    @torch.no_grad()
    def _check_head(self) -> None:
        probe = {"input_ids": torch.arange(4)[None], "use_cache": False}
        ours = self._logits(self.model.base_model(**probe).last_hidden_state)
        theirs = self.model(**probe).logits.float()
        if (ours - theirs).abs().max() > 0.03 * theirs.abs().max():
            raise BadValue("model", "its logits are not those of its output layer")


def _remove_template(folder: Path) -> None:
    """A verifier is read through whatever template it has."""
    for path in folder.glob("chat_template.*"):
        path.unlink()
    settings = read_settings(folder, "tokenizer_config.json")
    if settings.pop("chat_template", None):
        (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))


def _load(config: TrainConfig, folder: Path, dtype: torch.dtype | str) -> Any:
    is_generator = config.kind == "generator"
    kind, options = transformers.AutoModelForCausalLM, {}
    if not is_generator:
        kind, options = transformers.AutoModelForSequenceClassification, {"num_labels": 1}
    try:
        model, lacking = read_weights(
            kind, folder, dtype=dtype, trust_remote_code=config.trust_remote_code, **options
        )
    except (ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise BadValue("model", f"transformers cannot load {config.model}: {cause}") from error
    head = getattr(model, "score", None)
    if not is_generator and not (isinstance(head, nn.Linear) and head.bias is None):
        raise BadValue("model", f"a {type(model).__name__} is no decoder with a plain score layer")
    if missing := [name for name in lacking if name != "score.weight"]:
        raise BadValue("model", f"{config.model} has no weights for {', '.join(missing[:3])}")
    return model


def _output_layer(config: TrainConfig, folder: Path, classifier: Any) -> nn.Linear:
    """The base's language head, for a classifier. It is trained only if it is the embedding."""
    embedding = classifier.get_input_embeddings().weight
    if getattr(classifier.config, "tie_word_embeddings", False):
        vocabulary, width = embedding.shape
        layer = nn.Linear(width, vocabulary, bias=False, device="meta")
        layer.weight = embedding
        return layer
    try:
        base = _load(replace(config, kind="generator"), folder, "auto")
    except BadValue as error:
        raise BadValue("language_weight", f"set this to 0, since {error.cause}") from error
    return cast(nn.Linear, base.get_output_embeddings().to(embedding.dtype).requires_grad_(False))


def _add_lora(model: Any, rank: int) -> Any:
    """Freezes the model and adapts its layers in place. Gives the function that merges them."""
    import peft

    model.requires_grad_(False)
    lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return peft.get_peft_model(model.base_model, lora).merge_and_unload
