"""`rollout train`: start or resume a training."""

from collections.abc import Callable
from importlib import util

from rollout.base.errors import UsageError
from rollout.config.training import TrainConfig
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


def print_result(output: str, result: TrainingResult) -> None:
    kind, last = result.settings["kind"], result.losses[-max(len(result.losses) // 10, 1) :]
    rows = {"Trained": f"{kind}, on {result.rows:,} rows in {result.steps:,} steps"}
    rows["Left out"] = "; ".join(f"{count:,} {why}" for why, count in result.skipped.items())
    rows["Training loss"] = f"{sum(last) / len(last):.4f} in the last tenth of the steps"
    if result.validation_loss is not None:
        rows["Validation loss"] = f"{result.validation_loss:.4f}"
    gpus = f", {result.gpu_hours:,.3f} GPU-hours" if result.gpu_hours else ""
    rows["Time"] = f"{result.seconds:,.0f} s{gpus}"
    rows["Use it as"] = f"{'generator' if kind == 'generator' else 'verifier'}.model={output}"
    print(*(f"{name:<18}{value}" for name, value in rows.items() if value), sep="\n")
