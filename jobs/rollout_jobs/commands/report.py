"""`rollout report`."""

import json
import logging
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, fields
from typing import TYPE_CHECKING

from rollout_jobs.commands.options import add_json

if TYPE_CHECKING:
    from rollout.analysis.figures import Report

log = logging.getLogger("rollout")

SUMMARY = "Print what runs bought with their compute, and write it as one HTML page."
USAGE = "RUN... [--json] [options]"


def add_options(parser: ArgumentParser) -> None:
    def names(text: str) -> list[str]:
        return [name.strip() for name in text.split(",")]

    def numbers(text: str) -> list[int]:
        return list(map(int, names(text)))

    add_json(parser)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run's folder, or a sweep's")
    add("--full", action="store_true", help="print every table of the page")
    add("--html", metavar="FILE", help="the page; by default report.html in the first RUN")
    add("--svg", metavar="FILE", help="also write the accuracy plot by itself")
    add("--axis", help="what the SVG plots against: tokens, samples or flops")
    add("--methods", type=names, default=[], metavar="A,B", help="the methods to plot")
    add("--n", type=numbers, default=[], metavar="N,N", help="more budgets for the curves")
    sizes = "a model's size, for FLOPs, such as generator=1.5B; may be repeated"
    add("--parameters", action="append", default=[], metavar="[RUN:]ROLE=SIZE", help=sizes)
    add("--larger", metavar="RUN", help="a larger model's run, to compare with at equal FLOPs")
    add("--inference-ratio", type=float, metavar="R", help="inference over pretraining tokens")
    add("--problems", type=int, metavar="N", help="how many problems of each run the page shows")


def main(options: Namespace) -> int:
    from rollout.base.printable import printable
    from rollout.runs.report import ReportOptions, write_report

    given = {field.name: getattr(options, field.name) for field in fields(ReportOptions)}
    lists = {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
    given.update(lists)
    report = write_report(ReportOptions(**given))
    for file in filter(None, (report.svg, report.html)):
        log.warning("wrote %s", printable(file))
    if options.json:
        print(json.dumps(asdict(report.figures), indent=2, allow_nan=False))
    else:
        print_report(report.figures, options.full or bool(options.n))
    return 0


def print_report(made: "Report", full: bool = False) -> None:
    from rollout.analysis import tables
    from rollout_jobs.console import print_table

    shown = list(tables.headline(made))
    if full:
        shown += tables.overview(made)
        shown += (table for run in made.runs for table in tables.of_run(made, run))
    for table in shown:
        print_table(table)
