"""A sweep: one run for each of several settings, and then a policy fitted to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from rollout.analysis.policy_fit import Fit
from rollout.analysis.policy_outcomes import check_enough
from rollout.config.run import BudgetConfig, RunConfig
from rollout.errors import FinalCause, RunStopped, UsageError, reworded
from rollout.runs.fit import fit_policy
from rollout.runs.plan import Plan, make_plan
from rollout.runs.prepare import Prepared, output_folder, prepare
from rollout.runs.resolve import HasGpus, assume_gpus, pinned
from rollout.runs.sweep_grid import described, runs_of, runs_to_fit, sweep_settings
from rollout.store.attempts import read_attempts
from rollout.store.folder import Folder
from rollout.store.manifest import read_manifest
from rollout.store.run import Run
from rollout.strategies.compute_optimal import ComputeOptimalConfig
from rollout.strategies.policy import FILE_NAME


@dataclass(frozen=True)
class SweepResult:
    runs: list[Run]
    fit: Fit | None
    """Of the runs with the recipe's own sampling. None if no best-of-N run has that."""
    policy_file: str
    failed: int
    """Problems that failed, summed over the runs."""


def checked_runs(config: RunConfig, has_gpus: HasGpus = assume_gpus) -> Iterator[Prepared]:
    """Each run as it stands. Go through all before `sweep`, so that none is refused midway."""
    runs = runs_of(config)
    _own_folder(config)
    return (prepare(run, has_gpus=has_gpus) for run in runs)


def sweep(
    config: RunConfig,
    execute: Callable[[Prepared], str | None],
    has_gpus: HasGpus = assume_gpus,
    announce: Callable[[int, int, str], None] = lambda number, count, strategy: None,
) -> SweepResult:
    """`execute` carries out one run, and keeps the models loaded for the next.

    `announce` is called before each run that has work left.
    """
    runs, folder = runs_of(config), _own_folder(config)
    fitted, failed = runs_to_fit(config, runs), 0
    for number, run in enumerate(runs, 1):
        share = _budget_left(config.budget, [other for other in runs if other is not run])
        asked = run if number == 1 else _following(run, runs[: number - 1])
        prepared = prepare(asked, has_gpus=has_gpus)
        if fitted and run.grader.needs_gold:
            check_enough(prepared.todo.with_gold, f"{run.problems.path} has")
        if prepared.todo.remaining:
            if share is None:
                raise RunStopped(FinalCause("the sweep's budget is spent; raise it to go on"))
            announce(number, len(runs), described(run, config))
            if cause := execute(replace(prepared, config=replace(prepared.config, budget=share))):
                said = f"stopped: {cause}; run the same command again to resume"
                raise RunStopped(reworded(cause, said))
        failed += len(prepared.writer.failed)

    settings, file = sweep_settings(config), f"{folder.url}/{FILE_NAME}"
    fit = fit_policy(_opened(fitted), file, settings.max_probe, settings.bins) if fitted else None
    return SweepResult(_opened(runs), fit, file, failed)


def is_sweep(config: RunConfig) -> bool:
    """A `compute_optimal` recipe with no policy yet asks for the sweep that fits one."""
    return isinstance(config.strategy, ComputeOptimalConfig) and not config.strategy.is_fitted


def plan_sweep(config: RunConfig, has_gpus: HasGpus = assume_gpus) -> Plan:
    """Check every run, and add up their bounds."""
    plans = [make_plan(run, None, has_gpus) for run in runs_of(config)]
    tokens = [plan.max_generated_tokens for plan in plans]
    return replace(
        plans[0],
        strategy=f"compute_optimal: a sweep of {len(plans)} runs",
        max_requests=sum(plan.max_requests for plan in plans),
        max_generated_tokens=None if None in tokens else sum(filter(None, tokens)),
        reused=sum(plan.reused for plan in plans),
        max_judgements=sum(plan.max_judgements for plan in plans),
        steps_assumed=next(filter(None, (plan.steps_assumed for plan in plans)), None),
        approximate=any(plan.approximate for plan in plans),
        projection=None,
    )


def _own_folder(config: RunConfig) -> Folder:
    folder = output_folder(config)
    if read_manifest(folder):
        raise UsageError(f"output: {folder.url} holds a run; name a new folder for the sweep")
    return folder


def _opened(runs: Sequence[RunConfig]) -> list[Run]:
    return [Run(run.output or "") for run in runs]


def _following(config: RunConfig, earlier: Sequence[RunConfig]) -> RunConfig:
    """With the first run's revisions of the models, and the samples of one that has them."""
    first = Run(earlier[0].output or "")
    alike = next((run.output for run in earlier if run.generator == config.generator), None)
    return replace(
        config,
        generator=pinned(config.generator, first.config["generator"]),
        verifier=config.verifier and pinned(config.verifier, first.config["verifier"]),
        reuse=None if config.strategy.needs().continuation else alike or config.reuse,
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
