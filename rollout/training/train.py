"""Starts or resumes a training."""

from collections.abc import Callable
from importlib import util

from rollout.config.training import TrainConfig
from rollout.errors import UsageError
from rollout.training.job import TrainingJob, prepare_job
from rollout.training.output import TrainingOutput, TrainingResult


def check_installed() -> None:
    if not all(util.find_spec(name) for name in ("pandas", "peft")):
        raise UsageError('training is not installed; in a clone, run pip install ".[train]"')


def train(config: TrainConfig, fit: Callable[[TrainingJob], None]) -> TrainingResult:
    """A finished training is only read back."""
    check_installed()
    job = prepare_job(config)
    output = TrainingOutput(job.config.output or "")
    if not output.result():
        fit(job)
    result = output.result()
    assert result is not None
    return result
