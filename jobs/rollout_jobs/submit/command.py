"""The options of `rollout submit`. It parses the other commands, so it is not among them."""

from argparse import REMAINDER, ArgumentParser, Namespace

SUMMARY = "Run any of these commands as a Ray job."
USAGE = "[--address URL] [--detach] COMMAND ..."


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--address", help="the cluster's dashboard; by default RAY_ADDRESS")
    parser.add_argument("--detach", action="store_true", help="print the job's id and return")
    parser.add_argument("command", nargs=REMAINDER, metavar="COMMAND ...")


def main(options: Namespace) -> int:
    from rollout_jobs.submit.submit import submit

    return submit(options.command, options.address, options.detach)
