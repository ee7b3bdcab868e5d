"""A model with its loss, as the trainer sees it, and as it is saved for replicas to load."""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from rollout.config.fields import BadValue
from rollout.config.training import TrainConfig
from rollout.models.files import support_files
from rollout.models.settings import PROMPTING, read_settings
from rollout.training import losses
from rollout.training.encoding import VERIFIER_FORMAT
from rollout.verifiers.heads import output_logits


class Learner(nn.Module):
    _keys_to_ignore_on_save = None  # The trainer reads this when a checkpoint lacks frozen weights.

    def __init__(self, config: TrainConfig, folder: Path, frozen_dtype: torch.dtype) -> None:
        super().__init__()
        self._config, self._folder = config, folder
        self._is_generator, rank = config.kind == "generator", config.training.lora_rank
        self.model = _load(config, folder, frozen_dtype if rank else torch.float32)
        self._merge = _add_lora(self.model, rank) if rank else None
        if self._is_generator:
            self._check_head()
        else:
            self.model.score.float().requires_grad_(True)

    def forward(self, input_ids: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
        hidden = self.model.base_model(input_ids=input_ids, use_cache=False).last_hidden_state
        rows, places = (~targets.isnan()).nonzero(as_tuple=True)
        weights, config = weights[rows], self._config
        if self._is_generator:
            size = self.model.get_output_embeddings().out_features
            before, ids = hidden[rows, places - 1], input_ids[rows, places]
            return {"loss": losses.next_token_loss(self._logits, size, before, ids, weights)}
        with torch.autocast(hidden.device.type, enabled=False):
            logits, wanted = (
                self.model.score(hidden[rows, places].float())[:, 0],
                targets[rows, places],
            )
        if config.labels == "q":
            loss = losses.q_loss(logits, wanted, weights, rows, config.discount, config.expectile)
            return {"loss": loss}
        return {"loss": losses.value_loss(logits, wanted, weights)}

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
            record = {"separator": config.separator, "aggregate": config.aggregate}
            self.model.config.rollout = {"format": VERIFIER_FORMAT, **record}
        dtype = getattr(torch, base.get("dtype") or base.get("torch_dtype") or "float32")
        self.model.to(dtype).save_pretrained(target)
        for path in support_files(self._folder):
            if path.name != "config.json":
                shutil.copyfile(path, target / path.name)

    def _logits(self, hidden: Tensor) -> Tensor:
        raw = self.model.get_output_embeddings()(hidden).float()
        return output_logits(self.model, raw)

    @torch.no_grad()
    def _check_head(self) -> None:
        probe = {"input_ids": torch.arange(4)[None], "use_cache": False}
        ours = self._logits(self.model.base_model(**probe).last_hidden_state)
        theirs = self.model(**probe).logits.float()
        if (ours - theirs).abs().max() > 0.03 * theirs.abs().max():
            raise BadValue("model", "its logits are not those of its output layer")


def _load(config: TrainConfig, folder: Path, dtype: torch.dtype) -> Any:
    is_generator = config.kind == "generator"
    kind, options = transformers.AutoModelForCausalLM, {}
    if not is_generator:
        kind, options = transformers.AutoModelForSequenceClassification, {"num_labels": 1}
    try:
        model, report = kind.from_pretrained(
            folder,
            dtype=dtype,
            trust_remote_code=config.trust_remote_code,
            output_loading_info=True,
            **options,
        )
    except (ValueError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise BadValue("model", f"transformers cannot load {config.model}: {cause}") from error
    head = getattr(model, "score", None)
    if not is_generator and not (isinstance(head, nn.Linear) and head.bias is None):
        raise BadValue("model", f"a {type(model).__name__} is no decoder with a plain score layer")
    if missing := sorted(set(report["missing_keys"]) - {"score.weight"}):
        raise BadValue("model", f"{config.model} has no weights for {', '.join(missing[:3])}")
    if "score.weight" in report["missing_keys"]:
        nn.init.zeros_(model.score.weight)  # Random logits would first unsettle the layers below.
    return model


def _add_lora(model: Any, rank: int) -> Any:
    """Freezes the model and adapts its layers in place. Gives the function that merges them."""
    import peft

    model.requires_grad_(False)
    lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return peft.get_peft_model(model.base_model, lora).merge_and_unload
