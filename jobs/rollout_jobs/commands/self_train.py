"""`rollout self-train`."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from rollout_jobs.commands.options import SETTINGS, add_json, add_settings

if TYPE_CHECKING:
    from rollout.exports.summary import ExportSummary
    from rollout.training.rounds import Round

SUMMARY = "Improve a generator on its own samples, in rounds: STaR, ReST-EM or RISE."
USAGE = f"{SETTINGS} [--json]"

_TITLES = {
    "accuracy": "Accuracy",
    "vote": "Vote, no oracle",
    "first_turn": "First turn",
    "oracle_stop": "Oracle stop",
}


def add_options(parser: ArgumentParser) -> None:
    add_settings(parser)
    add_json(parser)


def main(options: Namespace) -> int:
    from rollout.config.settings import read_settings
    from rollout.loading.load import load_self_training
    from rollout.runs.self_training import SelfTraining
    from rollout_jobs.terminal import TerminalRuntime

    config = load_self_training(read_settings(options.settings))
    with TerminalRuntime() as runtime:
        loop = SelfTraining(
            config, runtime.execute, runtime.train, runtime.has_gpus, _filtered, _reached
        )
        rounds = loop.run()
    print_rounds(rounds, options.json)
    return int(any(round.failed for round in rounds))


def _reached(round: int, name: str, was_done: bool) -> None:
    remark = ", done before" if was_done else ""
    print(f"round {round}: {name}{remark}", file=sys.stderr)


def _filtered(summary: "ExportSummary") -> None:
    print(*summary.lines(), sep="\n", file=sys.stderr)


def print_rounds(rounds: Sequence["Round"], as_json: bool) -> None:
    from rich.table import Table
    from rich.text import Text

    from rollout.training.rounds import best
    from rollout_jobs.console import Console

    winner = best(rounds)
    if as_json:
        said = {"rounds": list(map(asdict, rounds)), "best": winner.round, "model": winner.model}
        print(json.dumps(said, indent=2))
        return
    titles = [_TITLES[name] for name in winner.validation]
    table = Table("Round", "Rows", "Problems", *titles, "Tokens", "GPU-hours", "Failed", box=None)
    for round in rounds:
        table.add_row(
            str(round.round or "base"),
            *("" if count is None else f"{count:,}" for count in (round.rows, round.problems)),
            *(f"{m:.1%} ({low:.0%} to {high:.0%})" for m, low, high in round.validation.values()),
            *(f"{round.generated_tokens:,}", f"{round.gpu_hours:,.2f}", f"{round.failed:,}"),
        )
    console = Console(highlight=False, width=140)
    console.print(table)
    which = f"round {winner.round}" if winner.round else "the base model, which no round beat"
    console.print(Text(f"Best: {which}. generator.model={winner.model}"), soft_wrap=True)
