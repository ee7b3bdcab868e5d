"""`rollout train`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rollout_jobs.commands.options import SETTINGS, add_settings

if TYPE_CHECKING:
    from rollout.training.output import TrainingResult

SUMMARY = "Train a verifier or a generator, or resume that."
USAGE = SETTINGS


def add_options(parser: ArgumentParser) -> None:
    add_settings(parser)


def main(options: Namespace) -> int:
    from rollout.config.build import build
    from rollout.config.settings import read_settings
    from rollout.config.training import TrainConfig
    from rollout.training.train import train
    from rollout_jobs.terminal import TerminalRuntime

    config = build(TrainConfig, read_settings(options.settings))
    with TerminalRuntime() as runtime:
        _print_result(config.output or "", train(config, runtime.train))
    return 0


def _print_result(output: str, result: "TrainingResult") -> None:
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
