"""One file for each command: its options, its call to the library, and its printing.

Each imports the library only when it runs, so that `--help` and `status` stay quick.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Protocol

from rollout_jobs.commands import (
    evaluate,
    export,
    fit,
    grade,
    import_samples,
    plan,
    problems,
    report,
    run,
    score,
    self_train,
    show,
    status,
    sweep,
    train,
)
from rollout_jobs.commands.keys_help import recipes_and_keys


class Command(Protocol):
    """What a command's module holds."""

    SUMMARY: str
    USAGE: str

    def add_options(self, parser: ArgumentParser) -> None: ...

    def main(self, options: Namespace) -> int:
        """Gives the exit status."""


COMMANDS: dict[str, Command] = {
    "run": run,
    "plan": plan,
    "sweep": sweep,
    "fit": fit,
    "status": status,
    "show": show,
    "report": report,
    "import": import_samples,
    "problems": problems,
    "grade": grade,
    "score": score,
    "evaluate": evaluate,
    "export": export,
    "train": train,
    "self-train": self_train,
}
"""All that `rollout submit` can send to a cluster."""


class _Parser(ArgumentParser):
    def format_help(self) -> str:
        """The keys are looked up only when they are asked for."""
        takes_a_run = self.get_default("main") in (run.main, plan.main, sweep.main)
        return super().format_help() + (f"\n{recipes_and_keys()}\n" if takes_a_run else "")


def parse(argv: Sequence[str] | None, commands: Mapping[str, Command] = COMMANDS) -> Namespace:
    """Exits with status 2 on bad usage."""
    parser = ArgumentParser(
        prog="rollout", description="Test-time compute for LLMs on a Ray cluster."
    )
    parser.add_argument("--version", action="version", version=version("rollout"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Parser)
    for name, command in commands.items():
        summary, usage = command.SUMMARY, f"rollout {name} {command.USAGE}"
        subparser = subparsers.add_parser(name, help=summary, description=summary, usage=usage)
        subparser.set_defaults(main=command.main)
        command.add_options(subparser)

    options, late = parser.parse_known_args(argv)
    if late and (not hasattr(options, "settings") or any(word.startswith("-") for word in late)):
        parser.error(f"unrecognized arguments: {' '.join(late)} (settings are key=value)")
    if late:  # Settings that follow an option.
        options.settings += late
    return options
