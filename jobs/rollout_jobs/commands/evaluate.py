"""`rollout evaluate`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from rollout_jobs.commands.options import add_json, add_settings

if TYPE_CHECKING:
    from rollout.verifiers.evaluation import Evaluation

SUMMARY = "Measure a verifier against step labels, with ProcessBench's metric."
USAGE = "FILE verifier.model=MODEL [key=value ...] [--threshold P] [--json]"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE")
    add_settings(parser)
    add_json(parser)
    parser.add_argument(
        "--threshold", type=float, default=0.5, help="a step that scores below this is wrong"
    )


def main(options: Namespace) -> int:
    from rollout.config.settings import read_settings
    from rollout.core.scoring import ScoreRequest, Scores
    from rollout.loading.load import load
    from rollout.runs.evaluate import evaluate, with_step_verifier
    from rollout_jobs.commands.executing import has_gpus
    from rollout_jobs.small_runs import work_needs_ray
    from rollout_jobs.terminal import TerminalRuntime

    config = with_step_verifier(load(read_settings(options.settings)), has_gpus)

    def score(requests: Sequence[ScoreRequest]) -> list[Scores]:
        with TerminalRuntime(local=not work_needs_ray(config, "score", len(requests))) as runtime:
            return runtime.score(config, requests)

    print_evaluation(evaluate(options.path, score, options.threshold), options.json)
    return 0


def print_evaluation(evaluation: "Evaluation", as_json: bool) -> None:
    print(json.dumps(asdict(evaluation)) if as_json else _table(evaluation))


def _table(result: "Evaluation") -> str:
    lines = [
        ("First wrong step found", result.erroneous_accuracy, f"of {result.erroneous:,}"),
        ("Correct solutions passed", result.correct_accuracy, f"of {result.correct:,}"),
        ("F1", result.f1, f"a step below {result.threshold:g} is called wrong"),
        (
            "Unscored",
            result.unscored / (result.erroneous + result.correct),
            f"{result.unscored:,}, counted as misses",
        ),
    ]
    return "\n".join(
        f"{name:<26}{'n/a' if share is None else f'{share:.1%}':>6}  ({note})"
        for name, share, note in lines
    )
