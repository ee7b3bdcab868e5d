"""`rollout run`."""

import logging
import shlex
from argparse import ArgumentParser, Namespace

from rollout_jobs.commands.options import RUN_SETTINGS, add_settings

log = logging.getLogger("rollout")

SUMMARY = "Start a run, or resume the one in RUN. RECIPE is a YAML file, or a shipped one's name."
USAGE = RUN_SETTINGS


def add_options(parser: ArgumentParser) -> None:
    add_settings(parser)


def main(options: Namespace) -> int:
    from rollout.config.recipes import refuse_training
    from rollout.runs.prepare import prepare, read_run
    from rollout.runs.sweep import is_sweep
    from rollout_jobs.commands import sweep
    from rollout_jobs.commands.executing import execute, has_gpus
    from rollout_jobs.terminal import show_first_prompt

    refuse_training(options.settings)
    if is_sweep(config := read_run(options.settings)):
        log.warning("strategy.policy is not set, so this is the sweep that fits one")
        return sweep.main(Namespace(settings=options.settings, json=False))
    prepared = prepare(config, has_gpus=has_gpus)
    show_first_prompt(prepared)
    status = execute(prepared)
    if not status:
        log.warning("to see its samples: rollout show %s", shlex.quote(config.output or ""))
    return status
