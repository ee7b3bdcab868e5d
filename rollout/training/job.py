"""All that can be settled before a GPU is asked for: the model's revision, and the encoded data."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rollout.base.checks import BadValue
from rollout.base.locations import absolute
from rollout.config.fingerprint import differences, fingerprint
from rollout.config.training import TrainConfig
from rollout.errors import RequestError, UsageError
from rollout.exports.layout import has_control
from rollout.models.files import fetch_tokenizer, on_hub
from rollout.models.resolve import resolve_model
from rollout.models.settings import is_classifier, longest_context, read_settings
from rollout.problems.rows import Row, read_rows
from rollout.training import examples
from rollout.training.data_reading import DataReading
from rollout.training.dataset import Dataset
from rollout.training.output import Checkpoint, TrainingOutput
from rollout.training.splits import find_splits

log = logging.getLogger("rollout")

_AGGREGATES = {"hard": "min", "soft": "last", "advantage": "mean", "q": "min", None: "last"}


@dataclass(frozen=True)
class TrainingJob:
    config: TrainConfig
    """With nothing left open."""
    train: Dataset
    validation: Dataset | None
    skipped: dict[str, int]
    settings: dict[str, Any]
    """All that changes the model. A resume must match it."""
    checkpoint: Checkpoint | None = None

    @property
    def steps(self) -> int:
        training = self.config.training
        return training.steps or math.ceil(len(self.train) * training.epochs / training.batch_size)


def prepare_job(config: TrainConfig) -> TrainingJob:
    for key in ("model", "data", "output"):
        if not getattr(config, key):
            raise UsageError(f"{key}: not set; training needs a model, data and an output")
    output = TrainingOutput(config.output or "")
    output.folder.check_writable()
    earlier = output.result() or output.checkpoint()
    train_path, validation_path = find_splits(config.data or "")
    config = _pinned(config, earlier.settings if earlier else {})
    config = _settled(replace(config, output=output.folder.url), _first(train_path))

    if config.validation:
        own, held_out = find_splits(config.validation)
        validation_path = held_out or own
    read = partial(DataReading, config, row_limit(config), _encoder(config))
    train = read(train_path)
    if not train.dataset:
        raise UsageError("\n  ".join([f"{train_path}: no row is left to train on", *train.said]))
    validation = read(validation_path, seen=train.problems) if validation_path else None
    for line in (*train.said, *(validation.said if validation else ())):
        log.warning("%s", line)
    settings = fingerprint(config) | {"data": train.digest}
    if earlier and (changed := differences(earlier.settings, settings)):
        raise UsageError(
            f"output: {output.folder.url} holds a training with other settings; name a new output, "
            "or set these back to resume it:\n  " + "\n  ".join(changed)
        )
    held_back = validation.dataset if validation else None
    config = replace(config, step_rule=train.step_rule)
    return TrainingJob(config, train.dataset, held_back, dict(train.skipped), settings)


def _pinned(config: TrainConfig, stored: dict[str, Any]) -> TrainConfig:
    if stored.get("model") == config.model and on_hub(config.model or ""):
        config = replace(config, revision=config.revision or stored.get("revision"))
    base = resolve_model(config.base)
    data = absolute(config.data or "")
    return replace(
        config, model=base.model, revision=base.revision, weights=base.weights, data=data
    )


def _first(path: str) -> Row:
    for row in read_rows(path):
        return row
    raise UsageError(f"{path}: holds no rows")


def _settled(config: TrainConfig, first: Row) -> TrainConfig:
    kind, training = examples.kind_of(first), config.training
    if config.kind not in (None, kind):
        wanted = {"orm": "unpaired", "prm": "stepwise", "generator": "sft"}[config.kind or kind]
        cause = f"the rows of {config.data} are for kind={kind}"
        raise BadValue("kind", f"{cause}; export the run with --format {wanted}")
    if kind == "generator":
        unused = ["aggregate", "separator", "probe_rows"]
    else:
        unused = ["template_options"]
    if kind != "orm":
        unused += ["level", "language_weight"]
    if kind != "prm":
        unused += ["labels"]
    if config.labels != "q":
        unused += ["discount", "expectile"]
    for key in unused:
        if getattr(config, key) != getattr(TrainConfig(), key):
            users = "labels=q" if key in ("discount", "expectile") else f"another kind than {kind}"
            raise BadValue(key, f"is for {users}; leave it out")
    rate = training.learning_rate or (1e-4 if training.lora_rank else 1e-5)
    config = replace(config, kind=kind, training=replace(training, learning_rate=rate))
    if kind == "generator":
        [turn] = examples.read_turn(first)
        plain = isinstance(turn.prompt, str) and not turn.template and not has_control(turn.prompt)
        return replace(config, chat=False) if plain and config.chat is None else config
    if kind == "orm" and config.language_weight is None:
        writes = not is_classifier(fetch_tokenizer(config.base))
        config = replace(config, language_weight=float(writes))
    labels = config.labels or ("hard" if kind == "prm" else None)
    aggregate = _AGGREGATES[labels]
    if examples.is_prm800k(first):
        if labels not in ("hard", "q"):
            raise BadValue("labels", "PRM800K's ratings are hard labels")
        aggregate = "product" if labels == "hard" else aggregate
    separator = config.separator or "\n\n"
    return replace(
        config, labels=labels, aggregate=config.aggregate or aggregate, separator=separator
    )


def _encoder(config: TrainConfig) -> Callable[[Any], Any]:
    from rollout.training.encoding import StepEncoder, TurnEncoder  # These import transformers.

    kind = TurnEncoder if config.kind == "generator" else StepEncoder
    try:
        return kind(config, fetch_tokenizer(config.base))
    except RequestError as error:
        raise BadValue("model", str(error)) from error


def row_limit(config: TrainConfig) -> float:
    """The most tokens that a row may have. Raises `UsageError` for a model that cannot train."""
    folder = fetch_tokenizer(config.base)
    if "quantization_config" in read_settings(folder):
        raise BadValue("model", f"{config.model} is quantised; name its full-precision weights")
    context, asked = longest_context(folder), config.training.max_length
    if context and asked and asked > context:
        raise BadValue("training.max_length", f"{config.model} reads at most {context:,} tokens")
    return asked or context or math.inf
