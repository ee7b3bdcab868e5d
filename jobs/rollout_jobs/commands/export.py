"""`rollout export`."""

from argparse import ArgumentParser, Namespace
from dataclasses import fields

from rollout.base.printable import printable

SUMMARY = "Write the solutions and labels of runs as a training set."
USAGE = "RUN... --format NAME --to PATH [options]"


def add_options(parser: ArgumentParser) -> None:
    def switch(name: str, help: str) -> None:
        parser.add_argument(name, action="store_true", default=None, help=help)

    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN")
    formats = "sft, preference, unpaired, stepwise, math_shepherd, revision, rise or verl"
    add("--format", required=True, metavar="NAME", help=formats)
    places = "a folder, a .parquet or .jsonl file, or hf://datasets/OWNER/NAME"
    add("--to", required=True, metavar="PATH", help=places)
    switch("--public", "let anyone read the dataset on the hub")
    add("--select", metavar="WAY", help="right, best, vote or all; by default, as the run allows")
    add(
        "--score", metavar="COLUMN", help="what ranks: the verifier's score, or the grader's reward"
    )
    add("--min-score", type=float, metavar="S", help="the least that a chosen solution may have")
    add("--margin", type=float, metavar="S", help="the least between the scores of a pair; 0.1")
    add("--min-agreement", type=float, metavar="SHARE", help="that a vote's winner needs; 0.5")
    add("--keep", nargs="+", action="extend", metavar="COLUMN", help="of the input, or of the run")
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


def main(options: Namespace) -> int:
    from rollout.config.build import build
    from rollout.exports.export import export
    from rollout.exports.options import ExportOptions
    from rollout.store.run import Run

    given = {field.name: getattr(options, field.name) for field in fields(ExportOptions)}
    asked = build(ExportOptions, {key: value for key, value in given.items() if value is not None})
    runs = [Run(path) for path in options.runs]
    summary = export(runs, asked)
    simulated = ", simulated" if any(run.manifest.simulated for run in runs) else ""
    print(*summary.lines(), sep="\n")
    print(f"wrote {summary.files['train']} ({summary.format}, as {summary.layout}{simulated})")
    if summary.excluded_list:
        print(f"listed what each excluded problem matched in {summary.excluded_list}")
    if summary.trainer_settings:
        print(f"to train in {printable(summary.trainer_settings)}")
    return 0
