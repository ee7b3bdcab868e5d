"""`rollout plan`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from rollout_jobs.commands.options import RUN_SETTINGS, add_json, add_settings

if TYPE_CHECKING:
    from rollout.runs.plan import Plan

SUMMARY = "Check a run and print its requests, token bounds and GPUs. Starts nothing."
USAGE = f"{RUN_SETTINGS} [--pilot RUN] [--json]"


def add_options(parser: ArgumentParser) -> None:
    add_settings(parser)
    add_json(parser)
    parser.add_argument("--pilot", metavar="RUN", help="project the full cost from this run")


def main(options: Namespace) -> int:
    from rollout.config.recipes import refuse_training
    from rollout.runs.plan import make_plan
    from rollout.runs.prepare import read_run
    from rollout.runs.sweep import is_sweep, plan_sweep
    from rollout_jobs.commands.executing import has_gpus

    refuse_training(options.settings)
    config = read_run(options.settings)
    if is_sweep(config) and not options.pilot:
        plan = plan_sweep(config, has_gpus)
    else:
        plan = make_plan(config, options.pilot, has_gpus)
    if options.json:
        print(json.dumps(asdict(plan), indent=2))
    else:
        print(*(f"{name:<18}{value}" for name, value in _rows(plan)), sep="\n")
        if plan.first_prompt:
            print(f"\n{plan.first_prompt.shown()}")
    return 0


def _rows(plan: "Plan") -> Iterator[tuple[str, str]]:
    yield "Strategy", plan.strategy + (" (simulated)" if plan.simulated else "")
    yield "Problems", f"{plan.problems:,}"
    if plan.ungradable:
        yield "Ungradable", f"{plan.ungradable:,}, which count in no accuracy"
    if plan.left_out:
        yield "Left out", f"{plan.left_out:,} more, which this run must grade and cannot"
    if plan.reused:
        yield "Reused", f"{plan.reused:,} samples, which the figures below leave out"
    assuming = f", if solutions have {plan.steps_assumed} steps" if plan.steps_assumed else ""
    most = "up to about" if plan.approximate else "at most"
    yield "Requests", f"{most} {plan.max_requests:,}{assuming}"
    tokens = plan.max_generated_tokens
    yield (
        "Generated tokens",
        "no known bound" if tokens is None else f"{most} {tokens:,}{assuming}",
    )
    if plan.max_judgements:
        yield "Judgements", f"{most} {plan.max_judgements:,} more requests{assuming}"
    for role, pool in plan.pools.items():
        replicas = f"{pool.min_replicas} to {pool.max_replicas} replicas"
        model = f"{pool.model} on " if pool.model else ""
        yield role.title(), f"{model}{pool.engine}: {replicas} x {pool.gpus_per_replica:g} GPUs"
    yield "GPUs", f"{plan.min_gpus:g} to {plan.max_gpus:g}, where the cluster has them"
    if cost := plan.projection:
        yield "Projected from", f"{cost.pilot_problems:,} problems of {cost.pilot}"
        tokens_used = f"{cost.generated_tokens:,} generated, {cost.verifier_tokens:,} scored"
        yield "Projected tokens", tokens_used
        if cost.judge_prompt_tokens or cost.judge_generated_tokens:
            read = f"{cost.judge_prompt_tokens:,} read"
            yield "Projected judge", f"{cost.judge_generated_tokens:,} tokens generated, {read}"
        yield (
            "Projected cost",
            f"{cost.gpu_hours:,.2f} GPU-hours, with the pilot's start-up and tail",
        )
