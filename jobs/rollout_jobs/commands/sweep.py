"""`rollout sweep`."""

import logging
import shlex
import sys
from argparse import ArgumentParser, Namespace

from rollout_jobs.commands.fit import print_fit
from rollout_jobs.commands.options import SETTINGS, add_json, add_settings
from rollout_jobs.commands.status import print_sweep

log = logging.getLogger("rollout")

SUMMARY = "Run several settings with the models loaded once, and fit a compute-optimal policy."
USAGE = f"{SETTINGS} [--json]"


def add_options(parser: ArgumentParser) -> None:
    add_settings(parser)
    add_json(parser)


def main(options: Namespace) -> int:
    from rollout.config.settings import merge, read_settings
    from rollout.loading.load import load
    from rollout.runs.sweep import checked_runs, sweep
    from rollout_jobs.commands.executing import has_gpus
    from rollout_jobs.small_runs import needs_ray
    from rollout_jobs.terminal import TerminalRuntime

    config = load(merge({"strategy": {"name": "compute_optimal"}}, read_settings(options.settings)))
    needs = [needs_ray(run) for run in checked_runs(config, has_gpus)]
    with TerminalRuntime(local=not any(needs)) as runtime:
        result = sweep(config, runtime.execute, has_gpus, _announce)
    if result.fit:
        print_fit(result.fit, result.policy_file, options.json)
    else:
        print_sweep([run.status() for run in result.runs], options.json)
    log.warning("to compare the runs: rollout report %s", shlex.quote(config.output or ""))
    if result.failed:
        log.warning("run the same command again to retry the problems that failed")
    return 1 if result.failed else 0


def _announce(number: int, count: int, strategy: str) -> None:
    print(f"Run {number} of {count}: {strategy}", file=sys.stderr)
