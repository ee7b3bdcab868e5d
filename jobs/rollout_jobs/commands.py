"""From each command's arguments to its job. Each returns the exit status."""

import logging
import os
from argparse import Namespace
from typing import TYPE_CHECKING

from rollout.base.errors import UsageError

if TYPE_CHECKING:
    from rollout.config.run import RunConfig
    from rollout.core.outcome import Stage
    from rollout.runs.prepare import Prepared

log = logging.getLogger("rollout")


def run(options: Namespace) -> int:
    from rollout.runs.prepare import prepare, read_run
    from rollout_jobs.sweep import is_sweep

    if is_sweep(config := read_run(options.settings)):
        log.warning("strategy.policy is not set, so this is the sweep that fits one")
        return sweep(Namespace(settings=options.settings, json=False))
    return _execute(prepare(config, has_gpus=_has_gpus))


def plan(options: Namespace) -> int:
    from rollout.runs.prepare import read_run
    from rollout_jobs.plan import make_plan, print_plan
    from rollout_jobs.sweep import is_sweep, plan_sweep

    config = read_run(options.settings)
    sweeps = is_sweep(config) and not options.pilot
    made = plan_sweep(config, _has_gpus) if sweeps else make_plan(config, options.pilot, _has_gpus)
    print_plan(made, options.json)
    return 0


def sweep(options: Namespace) -> int:
    from rollout.config.settings import merge, read_settings
    from rollout.loading.load import load
    from rollout_jobs.sweep import sweep
    from rollout_jobs.terminal import TerminalRuntime

    settings = read_settings(options.settings)
    config = load(merge({"strategy": {"name": "compute_optimal"}}, settings))
    with TerminalRuntime() as runtime:
        return sweep(config, runtime.execute, options.json, _has_gpus)


def fit(options: Namespace) -> int:
    from rollout.base.checks import within
    from rollout.store.run import Run
    from rollout_jobs.fit import fit_policy

    within("--max-probe", options.max_probe, 1)
    within("--bins", options.bins, 1, 100)
    runs = [Run(path) for path in options.runs]
    fit_policy(runs, options.to, options.max_probe, options.bins, options.json)
    return 0


def status(options: Namespace) -> int:
    from rollout.store.run import Run
    from rollout_jobs.status import print_status

    print_status(Run(options.path), options.json)
    return 0


def report(options: Namespace) -> int:
    from rollout_jobs.report import ReportOptions, report

    return report(ReportOptions(**{k: v for k, v in vars(options).items() if k != "job"}))


def import_samples(options: Namespace) -> int:
    from rollout.config.settings import read_settings
    from rollout.runs.importing import prepare_import
    from rollout.store.imported import Columns

    columns = Columns(*(getattr(options, name) for name in Columns._fields))
    return _execute(prepare_import(options.path, columns, read_settings(options.settings)))


def problems(options: Namespace) -> int:
    from dataclasses import replace

    from rollout_jobs.problems import print_problems

    config = _config(options)
    return print_problems(replace(config.problems, path=options.path), config.seed)


def grade(options: Namespace) -> int:
    from rollout.store.source import is_run

    if is_run(options.path):
        return _revisit(options, score=False)
    from rollout_jobs.grade import grade_file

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

    from rollout.runs.resolve import placed
    from rollout.verifiers import resolve_verifier, scores_steps
    from rollout_jobs.evaluate import evaluate
    from rollout_jobs.terminal import TerminalRuntime

    config = _config(options)
    if not config.verifier:
        raise UsageError("evaluate needs a verifier; set verifier.model")
    verifier = resolve_verifier(placed(config.verifier, _has_gpus))
    if not scores_steps(verifier):
        raise UsageError("this verifier scores whole solutions; a judge needs verifier.level=step")
    with TerminalRuntime() as runtime:
        scorer = partial(runtime.score, replace(config, verifier=verifier))
        return evaluate(options.path, scorer, options.threshold, options.json)


def export(options: Namespace) -> int:
    from rollout_jobs.export import export_run

    return export_run(options)


def train(options: Namespace) -> int:
    from rollout.config.build import build
    from rollout.config.settings import read_settings
    from rollout.config.training import TrainConfig
    from rollout_jobs.terminal import TerminalRuntime
    from rollout_jobs.train import print_result, train

    config = build(TrainConfig, read_settings(options.settings))
    with TerminalRuntime() as runtime:
        print_result(config.output or "", train(config, runtime.train))
    return 0


def self_train(options: Namespace) -> int:
    from rollout.config.settings import read_settings
    from rollout.loading.load import load_self_training
    from rollout_jobs.rounds import print_rounds
    from rollout_jobs.self_train import SelfTraining
    from rollout_jobs.terminal import TerminalRuntime

    config = load_self_training(read_settings(options.settings))
    with TerminalRuntime() as runtime:
        rounds = SelfTraining(config, runtime.execute, runtime.train, _has_gpus).run()
    print_rounds(rounds, options.json)
    return int(any(round.failed for round in rounds))


def submit(options: Namespace) -> int:
    from rollout_jobs.submit.submit import submit

    return submit(options.command, options.address, options.detach)


def _config(options: Namespace) -> "RunConfig":
    from rollout.config.settings import read_settings
    from rollout.loading.load import load

    return load(read_settings(options.settings))


def _revisit(options: Namespace, score: bool) -> int:
    from rollout.config.settings import read_settings
    from rollout.runs.rescore import prepare_revisit
    from rollout.store.run import Run

    settings = read_settings(options.settings)
    stage: Stage = "score" if score else "grade"
    return _execute(prepare_revisit(Run(options.path), stage, settings, _has_gpus))


def _has_gpus() -> bool:
    from rollout_actors.cluster.connection import has_gpus

    return has_gpus()


def _execute(prepared: "Prepared") -> int:
    from rollout.store.run import Run
    from rollout_jobs.status import print_status
    from rollout_jobs.terminal import TerminalRuntime

    writer = prepared.writer
    # Graders run on this machine in any case. On a cluster, Ray tells whether the output lasts.
    needs_no_ray = prepared.stage == "grade" and not os.environ.get("RAY_ADDRESS")
    with TerminalRuntime(local=needs_no_ray) as runtime:
        stopped = runtime.execute(prepared)
    if stopped:
        log.warning("stopped: %s", stopped)
    if writer.has_written:
        print_status(Run(writer.folder.url))
    if stopped and writer.has_written:
        log.warning("what is finished is kept; run the same command again to resume")
    elif writer.failed:
        log.warning("run the same command again to retry the problems that failed")
    return 1 if stopped or writer.failed else 0
