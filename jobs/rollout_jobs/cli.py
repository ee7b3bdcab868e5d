"""The `rollout` command. Results go to standard output; progress and errors to standard error.

Each command imports its job only when it runs, so that `--help` and `status` do not wait for Ray.
"""

import argparse
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

from rollout.base.errors import RolloutError, RunStopped
from rollout_jobs import commands

_SETTINGS = "[RECIPE.yaml] [key=value ...]"
_RUN_SETTINGS = "[RECIPE.yaml | RUN] [key=value ...]"


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Exits with status 2 on bad usage."""
    parser = _parser()
    options, late = parser.parse_known_args(argv)
    if late and (not hasattr(options, "settings") or any(word.startswith("-") for word in late)):
        parser.error(f"unrecognized arguments: {' '.join(late)} (settings are key=value)")
    if late:  # Settings that follow an option.
        options.settings += late
    return options


def main(argv: Sequence[str] | None = None) -> int:
    """0: complete. 1: problems failed, or the run was cut short. 2: bad usage, config or input."""
    options = parse(argv)
    log = logging.getLogger("rollout")
    log.handlers, log.propagate = [_Messages()], False
    try:
        status: int = options.job(options)
        sys.stdout.flush()
    except RolloutError as error:
        print(f"rollout: {error}", file=sys.stderr)
        return 1 if isinstance(error, RunStopped) else 2
    except KeyboardInterrupt:
        print("rollout: interrupted; run the same command again to resume", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    return status


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looks up the stream each time, since the live display replaces it.
        print(f"rollout: {record.getMessage()}", file=sys.stderr)


def _report_options(report: argparse.ArgumentParser) -> None:
    def names(text: str) -> list[str]:
        return [name.strip() for name in text.split(",")]

    def numbers(text: str) -> list[int]:
        return list(map(int, names(text)))

    add = report.add_argument
    add("runs", nargs="+", metavar="RUN")
    add("--html", metavar="FILE", help="the page; by default report.html in the first run")
    add("--svg", metavar="FILE", help="also write the accuracy plot by itself")
    add("--axis", help="what the SVG plots against: tokens, samples or flops")
    add("--methods", type=names, default=[], metavar="A,B", help="the methods to plot")
    add("--n", type=numbers, default=[], metavar="N,N", help="more budgets for the curves")
    sizes = "a model's size, for FLOPs, such as generator=1.5B; may be repeated"
    add("--parameters", action="append", default=[], metavar="[RUN:]ROLE=SIZE", help=sizes)
    add("--larger", metavar="RUN", help="a larger model's run, to compare with at equal FLOPs")
    add("--inference-ratio", type=float, metavar="R", help="inference over pretraining tokens")
    add("--problems", type=int, metavar="N", help="how many problems of each run the page shows")


def _import_options(importing: argparse.ArgumentParser) -> None:
    for name in ("completions", "scores", "completion-tokens", "finish-reasons"):
        usual = f'this list\'s column, if it is not "{name.replace("-", "_")}"'
        importing.add_argument(f"--{name}", metavar="COLUMN", help=usual)


def _export_options(export: argparse.ArgumentParser) -> None:
    def switch(name: str, help: str) -> None:
        export.add_argument(name, action="store_true", default=None, help=help)

    add = export.add_argument
    formats = "sft, preference, unpaired, stepwise, math_shepherd, revision, rise or verl"
    add("--format", required=True, metavar="NAME", help=formats)
    add("--to", required=True, metavar="PATH", help="a folder, or a .parquet or .jsonl file")
    add("--encoding", metavar="NAME", help="parquet or jsonl, for a folder")
    switch("--overwrite", "replace an earlier export")
    add("--validation", type=float, metavar="SHARE", help="of problems; 0.05 for a folder")
    add("--seed", type=int, help="for the split, and for the attempts of revision")
    add("--exclude", nargs="+", action="extend", metavar="FILE", help="evaluation problems")
    add("--exclude-column", metavar="COLUMN", help="the column that holds them, if it is unusual")
    add(
        "--ngram", type=int, metavar="N", help="words in a row that make a match; 13, or 0 for none"
    )
    for end, word in (("min", "least"), ("max", "most")):
        add(
            f"--{end}-pass-rate",
            type=float,
            metavar="P",
            help=f"the {word} that a problem may have",
        )
        add(f"--{end}-tokens", type=int, metavar="N", help=f"the {word} that a solution may have")
    add("--per-problem", type=int, metavar="N", help="the most rows for a problem; 0 for no cap")
    add("--model", metavar="MODEL", help="write text in this model's chat template")
    switch("--messages", "write chat messages, even if a template may strip their reasoning")
    switch("--first-error", "cut step labels after the first wrong step")
    add("--revise-prompt", metavar="FILE", help="the request between two attempts")
    add("--tau", type=float, help="rise's weights are exp(reward / tau); 0.4")
    add("--data-source", metavar="NAME", help="verl's data_source, or math_shepherd's task")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rollout", description="Test-time compute for LLMs on a Ray cluster."
    )
    parser.add_argument("--version", action="version", version=version("rollout"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str,
        job: Callable[[argparse.Namespace], int],
        usage: str,
        summary: str,
        path: str | None = None,
    ) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(
            name, help=summary, description=summary, usage=f"rollout {name} {usage}"
        )
        sub.set_defaults(job=job)
        if path:
            sub.add_argument("path", metavar=path)
        if "key=value" in usage:
            example = "such as seed=1; the pages in docs/ list every key"
            sub.add_argument("settings", nargs="*", default=[], metavar="key=value", help=example)
        if "--json" in usage:
            sub.add_argument("--json", action="store_true", help="print JSON")
        return sub

    command("run", commands.run, _RUN_SETTINGS, "Start a run, or resume the one in RUN.")
    plan = command(
        "plan",
        commands.plan,
        f"{_RUN_SETTINGS} [--pilot RUN] [--json]",
        "Check a run and print its requests, token bounds and GPUs. Starts nothing.",
    )
    plan.add_argument("--pilot", metavar="RUN", help="project the full cost from this run")
    command(
        "sweep",
        commands.sweep,
        f"{_SETTINGS} [--json]",
        "Run several strategies with the models loaded once, and fit a compute-optimal policy.",
    )
    fit = command(
        "fit",
        commands.fit,
        "RUN... --to FILE [--max-probe N] [--bins N] [--json]",
        "Fit a compute-optimal policy to finished runs.",
    )
    fit.add_argument("runs", nargs="+", metavar="RUN")
    fit.add_argument("--to", required=True, metavar="FILE", help="where to write the policy")
    fit.add_argument("--max-probe", type=int, default=4, help="samples to gauge difficulty with")
    fit.add_argument("--bins", type=int, default=5, help="levels of difficulty")
    command("status", commands.status, "RUN [--json]", "Print a run's progress and results.", "RUN")
    _report_options(
        command(
            "report",
            commands.report,
            "RUN... [--json] [options]",
            "Print what runs bought with their compute, and write it as one HTML page.",
        )
    )
    _import_options(
        command(
            "import",
            commands.import_samples,
            "FILE output=RUN [key=value ...] [options]",
            "Grade samples that were made elsewhere, into a run.",
            "FILE",
        )
    )
    command(
        "problems",
        commands.problems,
        "FILE [key=value ...]",
        "Print problems as they will be read.",
        "FILE",
    )
    command(
        "grade",
        commands.grade,
        "FILE [key=value ...] | RUN output=NEW [key=value ...]",
        "Grade a file of gold and output, or grade a run again into a new one.",
        "FILE|RUN",
    )
    command(
        "score",
        commands.score,
        "RUN output=NEW verifier.model=MODEL [key=value ...]",
        "Score a run's solutions with another verifier, into a new run.",
        "RUN",
    )
    evaluate = command(
        "evaluate",
        commands.evaluate,
        "FILE verifier.model=MODEL [key=value ...] [--threshold P] [--json]",
        "Measure a verifier against step labels, with ProcessBench's metric.",
        "FILE",
    )
    evaluate.add_argument(
        "--threshold", type=float, default=0.5, help="a step that scores below this is wrong"
    )
    _export_options(
        command(
            "export",
            commands.export,
            "RUN --format NAME --to PATH [options]",
            "Write a run's solutions and labels as a training set.",
            "RUN",
        )
    )
    command("train", commands.train, _SETTINGS, "Train a verifier or a generator, or resume that.")
    command(
        "self-train",
        commands.self_train,
        f"{_SETTINGS} [--json]",
        "Improve a generator on its own samples, in rounds: STaR, ReST-EM or RISE.",
    )
    submit = command(
        "submit",
        commands.submit,
        "[--address URL] [--detach] COMMAND ...",
        "Run any of these commands as a Ray job.",
    )
    submit.add_argument("--address", help="the cluster's dashboard; by default RAY_ADDRESS")
    submit.add_argument("--detach", action="store_true", help="print the job's id and return")
    submit.add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND ...")
    return parser
