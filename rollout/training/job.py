"""All that can be settled before a GPU is asked for: the model's revision, and the encoded data."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rollout.config.fields import BadValue
from rollout.config.fingerprint import differences, fingerprint
from rollout.config.training import TrainConfig
from rollout.errors import RequestError, UsageError
from rollout.locations import absolute
from rollout.models.files import fetch_tokenizer, on_hub
from rollout.models.resolve import resolve_model
from rollout.models.settings import longest_context
from rollout.problems.rows import Row, read_rows
from rollout.training import examples
from rollout.training.dataset import Dataset, DatasetBuilder
from rollout.training.output import Checkpoint, Output
from rollout.training.prm800k import read_prm800k
from rollout.training.splits import find_splits

log = logging.getLogger("rollout")

_AGGREGATES = {"hard": "min", "soft": "last", "advantage": "mean", "q": "min", None: "last"}


@dataclass(frozen=True)
class Job:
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


def prepare_job(config: TrainConfig) -> Job:
    for key in ("model", "data", "output"):
        if not getattr(config, key):
            raise UsageError(f"{key}: not set; training needs a model, data and an output")
    output = Output(config.output or "")
    output.folder.check_writable()
    earlier = output.result() or output.checkpoint()
    train_path, validation_path = find_splits(config.data or "")
    config = _pinned(config, earlier.settings if earlier else {})
    config = _settled(replace(config, output=output.folder.url), _first(train_path))

    skipped: Counter[str] = Counter()
    encode = partial(_encode, config, _encoder(config), row_limit(config))
    train = encode(train_path, skipped)
    validation_path = config.validation or validation_path
    validation = encode(validation_path, Counter()) if validation_path else None
    settings = fingerprint(config) | {"data": train.digest()}
    if earlier and (changed := differences(earlier.settings, settings)):
        raise UsageError(
            f"output: {output.folder.url} holds a training with other settings; name a new output, "
            "or set these back to resume it:\n  " + "\n  ".join(changed)
        )
    return Job(config, train, validation, dict(skipped), settings)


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
    unused = ["aggregate", "separator"] if kind == "generator" else ["chat", "template_options"]
    unused += ["labels"] * (kind != "prm") + ["discount", "expectile"] * (config.labels != "q")
    for key in unused:
        if getattr(config, key) != getattr(TrainConfig(), key):
            users = "labels=q" if key in ("discount", "expectile") else f"another kind than {kind}"
            raise BadValue(key, f"is for {users}; leave it out")
    rate = training.learning_rate or (1e-4 if training.lora_rank else 1e-5)
    config = replace(config, kind=kind, training=replace(training, learning_rate=rate))
    if kind == "generator":
        return config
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
    """The most tokens that a row may have. Raises `UsageError` if the model cannot read them."""
    context, asked = longest_context(fetch_tokenizer(config.base)), config.training.max_length
    if context and asked and asked > context:
        raise BadValue("training.max_length", f"{config.model} reads at most {context:,} tokens")
    return asked or context or math.inf


def _examples(config: TrainConfig, row: Row, skipped: Counter[str]) -> Iterable[examples.Example]:
    if (kind := examples.kind_of(row)) != config.kind:
        raise row.error(f"is a row for kind={kind}, among rows for kind={config.kind}")
    if examples.is_prm800k(row):
        return read_prm800k(row, skipped)
    if kind == "prm":
        return examples.read_steps(row, config.labels or "hard")
    return examples.read_outcome(row) if kind == "orm" else examples.read_turn(row)


def _encode(
    config: TrainConfig,
    encode: Callable[[Any], Any],
    limit: float,
    path: str,
    skipped: Counter[str],
) -> Dataset:
    """A row that is too long is left out whole: a cut one would teach a false ending or label."""
    builder, first = DatasetBuilder(), dict[str, str]()
    for row in read_rows(path):
        for example in _examples(config, row, skipped):
            try:
                ids, targets = encode(example)
            except RequestError as error:
                raise row.error(str(error)) from error
            if len(ids) > limit:
                skipped[f"longer than {limit:,} tokens"] += 1
            elif not example.weight or all(map(math.isnan, targets)):
                skipped["without a label or a weight"] += 1
            else:
                builder.add(ids, targets, example.weight)
        for reason in skipped:
            first.setdefault(reason, row.where)
    said = [f"left out {n:,} rows: {why} (first: {first[why]})" for why, n in skipped.items()]
    if not len(dataset := builder.build()):
        raise UsageError("\n  ".join([f"{path}: no row is left to train on", *said]))
    for line in said:
        log.warning("%s", line)
    return dataset
