"""The configuration of `rollout train`. docs/training.md describes each key."""

from dataclasses import dataclass, field
from typing import Any

from rollout.base.checks import BadValue, one_of, within
from rollout.config.fields import bookkeeping, operational
from rollout.config.model import ModelConfig
from rollout.config.secrets import refuse_secrets
from rollout.config.verifier import VerifierConfig
from rollout.core.steps import StepRule


@dataclass(frozen=True)
class TrainingConfig:
    """The `training` section: the optimiser, and the workers that run it."""

    epochs: float = 1.0
    steps: int | None = None
    """Optimiser steps, in place of `epochs`."""
    batch_size: int = 32
    """Rows in a step, over all workers."""
    learning_rate: float | None = None
    warmup: float = 0.05
    """A share of the steps or, from 1 up, a number of them."""
    schedule: str = "linear"
    weight_decay: float = 0.0
    lora_rank: int | None = None
    max_length: int | None = None
    bfloat16: bool | None = None

    workers: int = operational(1)
    gpus: int | None = operational(None)
    micro_batch_tokens: int = operational(8192)
    gradient_checkpointing: bool | None = operational(None)
    checkpoint_seconds: float = operational(600.0)

    def __post_init__(self) -> None:
        within("epochs", self.epochs, 0.001, 10_000)
        within("steps", self.steps, 1, 10_000_000)
        within("batch_size", self.batch_size, 1, 65_536)
        within("learning_rate", self.learning_rate, 1e-12, 1)
        within("warmup", self.warmup, 0)
        one_of("schedule", self.schedule, ("linear", "cosine", "constant"))
        within("weight_decay", self.weight_decay, 0, 1)
        within("lora_rank", self.lora_rank, 1, 4096)
        within("max_length", self.max_length, 2)
        within("workers", self.workers, 1, 4096)
        within("gpus", self.gpus, 0, 1)
        within("micro_batch_tokens", self.micro_batch_tokens, 1)
        within("checkpoint_seconds", self.checkpoint_seconds, 0)
        if self.batch_size % self.workers:
            raise BadValue("batch_size", f"must be a multiple of training.workers ({self.workers})")


@dataclass(frozen=True)
class TrainConfig:
    output: str | None = operational(None)
    seed: int = 0
    kind: str | None = None
    """`orm`, `prm` or `generator`. By default, what the data's columns are for."""
    data: str | None = operational(None)
    validation: str | None = operational(None)
    """The paths are free to change, since the fingerprint covers the tokens and labels."""

    model: str | None = None
    revision: str | None = None
    weights: str | None = operational(None)
    trust_remote_code: bool = operational(False)
    chat: bool | None = None
    template_options: dict[str, Any] = field(default_factory=dict)

    labels: str | None = None
    aggregate: str | None = None
    separator: str | None = None
    level: str = "token"
    language_weight: float | None = None
    """These two are an ORM's: where it has the label, and how much it learns to write."""
    probe_rows: int = 1024
    """How many rows a verifier's new head is first fitted on, alone."""
    discount: float = 0.99
    expectile: float = 0.9
    training: TrainingConfig = field(default_factory=TrainingConfig)
    step_rule: StepRule | None = bookkeeping(None)  # noqa: RUF009
    """How the data divided thinking into steps, if it did."""

    def __post_init__(self) -> None:
        one_of("kind", self.kind, ("orm", "prm", "generator"))
        one_of("labels", self.labels, ("hard", "soft", "advantage", "q"))
        within("seed", self.seed, 0, 2**32 - 1)
        one_of("level", self.level, ("token", "step"))
        within("language_weight", self.language_weight, 0)
        within("probe_rows", self.probe_rows, 0, 20_000)
        within("discount", self.discount, 0, 1)
        within("expectile", self.expectile, 0.5, 0.999)
        refuse_secrets("template_options", self.template_options)
        VerifierConfig(aggregate=self.aggregate, separator=self.separator)

    @property
    def base(self) -> ModelConfig:
        return ModelConfig(
            self.model,
            self.revision,
            self.weights,
            engine="transformers",
            trust_remote_code=self.trust_remote_code,
            gpus=self.training.gpus,
        )
