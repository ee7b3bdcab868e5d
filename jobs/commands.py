"""From each command's arguments to its job. Each returns the exit status."""

import logging
from argparse import Namespace
from typing import TYPE_CHECKING

from rollout.errors import UsageError

if TYPE_CHECKING:
    from jobs.run import Prepared
    from rollout.config.run import RunConfig

log = logging.getLogger("rollout")


def run(options: Namespace) -> int:
    from jobs.run import prepare

    return _execute(prepare(_config(options)))


def plan(options: Namespace) -> int:
    from jobs.plan import make_plan, print_plan

    print_plan(make_plan(_config(options), options.pilot), options.json)
    return 0


def status(options: Namespace) -> int:
    from jobs.status import print_status
    from rollout.store.run import Run

    print_status(Run(options.path), options.json)
    return 0


def problems(options: Namespace) -> int:
    from dataclasses import replace

    from jobs.problems import print_problems

    config = _config(options)
    return print_problems(replace(config.problems, path=options.path), config.seed)


def grade(options: Namespace) -> int:
    from rollout.store.source import is_run

    if is_run(options.path):
        return _revisit(options, score=False)
    from jobs.grade import grade_file

    config = _config(options)
    if config.output:
        raise UsageError(
            f"output: {options.path} is not a run; a file's rows go to standard output"
        )
    return grade_file(options.path, config.grader)


def score(options: Namespace) -> int:
    return _revisit(options, score=True)


def evaluate(options: Namespace) -> int:
    from dataclasses import replace
    from functools import partial

    from jobs.evaluate import evaluate
    from jobs.session import Session
    from rollout.verifiers import resolve_verifier, scores_steps

    config = _config(options)
    if not config.verifier:
        raise UsageError("evaluate needs a verifier; set verifier.model")
    verifier = resolve_verifier(config.verifier)
    if not scores_steps(verifier):
        raise UsageError("this verifier scores whole solutions; a judge needs verifier.level=step")
    with Session() as session:
        scorer = partial(session.score, replace(config, verifier=verifier))
        return evaluate(options.path, scorer, options.threshold, options.json)


def submit(options: Namespace) -> int:
    from jobs.submit import submit

    return submit(options.command, options.address, options.detach)


def _config(options: Namespace) -> "RunConfig":
    from rollout.config.load import load
    from rollout.config.settings import read_settings

    return load(read_settings(options.settings))


def _revisit(options: Namespace, score: bool) -> int:
    from jobs.revisit import prepare_revisit
    from rollout.config.settings import read_settings
    from rollout.store.run import Run

    settings = read_settings(options.settings)
    return _execute(prepare_revisit(Run(options.path), "score" if score else "grade", settings))


def _execute(prepared: "Prepared") -> int:
    from jobs.session import Session
    from jobs.status import print_status
    from rollout.store.run import Run

    writer = prepared.writer
    with Session() as session:
        stopped = session.execute(prepared)
    if stopped:
        log.warning("stopped: %s", stopped)
    if writer.has_written:
        print_status(Run(writer.folder.url))
    if stopped and writer.has_written:
        log.warning("what is finished is kept; run the same command again to resume")
    elif writer.failed:
        log.warning("run the same command again to retry the problems that failed")
    return 1 if stopped or writer.failed else 0
