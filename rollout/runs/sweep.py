"""A sweep: one run for each of several strategies, and then a policy fitted to them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

from rollout.analysis.policy_fit import Fit
from rollout.analysis.policy_outcomes import check_baseline, check_enough, independent_samples
from rollout.config.run import BudgetConfig, RunConfig
from rollout.errors import FinalCause, RunStopped, UsageError, reworded
from rollout.runs.fit import fit_policy
from rollout.runs.plan import Plan, make_plan
from rollout.runs.prepare import Prepared, output_folder, prepare
from rollout.runs.resolve import HasGpus, assume_gpus, pinned
from rollout.store.attempts import read_attempts
from rollout.store.folder import Folder
from rollout.store.manifest import read_manifest
from rollout.store.run import Run
from rollout.strategies.compute_optimal import ComputeOptimalConfig
from rollout.strategies.policy import FILE_NAME, Choice, choice_of, configure, describe

MAX_RUNS = 200
SAMPLING: tuple[Choice, ...] = (
    {"name": "best_of_n", "n": 32},
    {"name": "revision", "chains": [1, 4], "length": [2, 4]},
)
SEARCHES: tuple[Choice, ...] = (
    {"name": "beam", "n": [4, 8, 16]},
    {"name": "lookahead", "n": [4, 8]},
)


@dataclass(frozen=True)
class SweepResult:
    fit: Fit
    policy_file: str
    failed: int
    """Problems that failed, summed over the runs."""


def sweep(
    config: RunConfig,
    execute: Callable[[Prepared], str | None],
    has_gpus: HasGpus = assume_gpus,
    announce: Callable[[int, int, str], None] = lambda number, count, strategy: None,
) -> SweepResult:
    """`execute` carries out one run, and keeps the models loaded for the next.

    `announce` is called before each run that has work left.
    """
    runs, folder = runs_of(config), output_folder(config)
    if read_manifest(folder):
        raise UsageError(f"output: {folder.url} holds a run; name a new folder for the sweep")
    plan_sweep(config, has_gpus)
    failed = 0
    for number, run in enumerate(runs, 1):
        share = _budget_left(config.budget, [other for other in runs if other is not run])
        asked = run if number == 1 else _following(run, Run(runs[0].output or ""))
        prepared = prepare(asked, has_gpus=has_gpus)
        if run.grader.needs_gold:
            check_enough(prepared.todo.with_gold, f"{run.problems.path} has")
        if prepared.todo.remaining:
            if share is None:
                raise RunStopped(FinalCause("the sweep's budget is spent; raise it to go on"))
            announce(number, len(runs), describe(choice_of(run.strategy)))
            if cause := execute(replace(prepared, config=replace(prepared.config, budget=share))):
                said = f"stopped: {cause}; run the same command again to resume"
                raise RunStopped(reworded(cause, said))
        failed += len(prepared.writer.failed)

    settings = _settings(config)
    finished = [Run(run.output or "") for run in runs]
    file = f"{folder.url}/{FILE_NAME}"
    return SweepResult(fit_policy(finished, file, settings.max_probe, settings.bins), file, failed)


def is_sweep(config: RunConfig) -> bool:
    """A `compute_optimal` recipe with no policy yet asks for the sweep that fits one."""
    return isinstance(config.strategy, ComputeOptimalConfig) and not config.strategy.is_fitted


def plan_sweep(config: RunConfig, has_gpus: HasGpus = assume_gpus) -> Plan:
    """Check every run, and add up their bounds."""
    plans = [make_plan(run, None, has_gpus) for run in runs_of(config)]
    tokens = plans[0].max_generated_tokens and sum(p.max_generated_tokens or 0 for p in plans)
    return replace(
        plans[0],
        strategy=f"compute_optimal: a sweep of {len(plans)} runs",
        max_requests=sum(plan.max_requests for plan in plans),
        max_generated_tokens=tokens,
        projection=None,
    )


def runs_of(config: RunConfig) -> list[RunConfig]:
    """The largest best-of-N run comes first, so that the others can reuse its samples."""
    settings, choices = _settings(config), list[Choice]()
    for entry in settings.sweep or (SAMPLING + SEARCHES if config.verifier else SAMPLING):
        values = [value if isinstance(value, list) else [value] for value in entry.values()]
        grid = itertools.islice(itertools.product(*values), MAX_RUNS + 1)
        choices += (dict(zip(entry, point, strict=True)) for point in grid)
        if len(choices) > MAX_RUNS:
            raise UsageError(f"strategy.sweep: a sweep has at most {MAX_RUNS} runs")
    if settings.select != "auto":
        raise UsageError("strategy.select: set it in the entries of strategy.sweep")
    strategies = dict.fromkeys(configure(choice, "strategy.sweep") for choice in choices)
    sizes = {strategy: independent_samples(strategy) for strategy in strategies}
    check_baseline(max(sizes.values(), default=0))
    runs = []
    for strategy in sorted(sizes, key=sizes.__getitem__, reverse=True):
        name = describe(choice_of(strategy)).replace("=", "_").replace(" ", "-")
        output = config.output and f"{config.output.rstrip('/')}/runs/{name}"
        runs.append(replace(config, strategy=strategy, output=output))
    return runs


def _settings(config: RunConfig) -> ComputeOptimalConfig:
    if not isinstance(config.strategy, ComputeOptimalConfig):
        raise UsageError("strategy.name: a sweep's is compute_optimal; see strategy.sweep")
    if config.strategy.is_fitted:
        raise UsageError("strategy.policy: a sweep fits a policy; `rollout run` applies one")
    return config.strategy


def _following(config: RunConfig, first: Run) -> RunConfig:
    """With the first run's revisions of the models, and its samples where they are the same."""
    return replace(
        config,
        generator=pinned(config.generator, first.config["generator"]),
        verifier=config.verifier and pinned(config.verifier, first.config["verifier"]),
        reuse=None if config.strategy.needs().continuation else first.path,
    )


def _budget_left(budget: BudgetConfig, others: list[RunConfig]) -> BudgetConfig | None:
    """What the other runs leave of the sweep's budget, or None if that is nothing."""
    if budget == BudgetConfig():
        return budget
    attempts = [attempt for run in others for attempt in read_attempts(Folder(run.output or ""))]
    tokens = budget.tokens and budget.tokens - sum(attempt.tokens for attempt in attempts)
    hours = budget.gpu_hours and budget.gpu_hours - sum(a.gpu_seconds for a in attempts) / 3600
    spent = (tokens is not None and tokens < 1) or (hours is not None and hours < 0)
    return None if spent else BudgetConfig(tokens, hours)
