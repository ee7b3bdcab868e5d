"""Checks a run and says what it can cost, starting nothing."""

import tempfile
from dataclasses import dataclass, replace

from rollout.config.generator import GeneratorConfig
from rollout.config.run import MODEL_ROLES, RunConfig
from rollout.engines.simulated import CONTEXT
from rollout.errors import UsageError
from rollout.models.resolve import settings_folder
from rollout.models.settings import longest_context
from rollout.runs.first_prompt import FirstPrompt, first_prompt
from rollout.runs.prepare import prepare
from rollout.runs.resolve import HasGpus, assume_gpus
from rollout.runs.reusable import reusable_samples
from rollout.runs.specs import specs_of
from rollout.store.manifest import Manifest
from rollout.store.run import Run

ASSUMED_STEPS = 16


@dataclass(frozen=True)
class PoolPlan:
    model: str | None
    engine: str
    min_replicas: int
    max_replicas: int
    gpus_per_replica: float


@dataclass(frozen=True)
class Projection:
    """The pilot's cost for each problem, times the problems of the whole run."""

    pilot: str
    pilot_problems: int
    generated_tokens: int
    verifier_tokens: int
    judge_prompt_tokens: int
    judge_generated_tokens: int
    gpu_hours: float


@dataclass(frozen=True)
class Plan:
    strategy: str
    simulated: bool
    problems: int
    ungradable: int
    left_out: int
    """Not among `problems`: the run must grade them, and cannot."""
    first_prompt: FirstPrompt | None
    max_requests: int
    max_generated_tokens: int | None
    reused: int
    """Samples that `reuse` supplies. The bounds leave them out."""
    max_judgements: int
    """Requests to the judge, which the bounds leave out too."""
    steps_assumed: int | None
    """Set where the bounds depend on how many steps the solutions turn out to have."""
    approximate: bool
    """A search may pass the bounds: a step can take several requests, and a pruned one be long."""
    pools: dict[str, PoolPlan]
    min_gpus: float
    max_gpus: float
    projection: Projection | None


def make_plan(config: RunConfig, pilot: str | None, has_gpus: HasGpus = assume_gpus) -> Plan:
    """Without a `pilot`, the problems already done in the config's own output serve as one."""
    with tempfile.TemporaryDirectory() as unused:
        prepared = prepare(replace(config, output=config.output or unused), has_gpus=has_gpus)
    writer, problems = prepared.writer, prepared.todo.total
    config, manifest, strategy = prepared.config, writer.manifest, prepared.config.strategy
    steps, todo = config.steps.max_count or ASSUMED_STEPS, prepared.todo
    if strategy.needs().rollouts and todo.most_solutions:
        sampled = strategy.n if todo.with_solutions < todo.total else 0
        strategy = replace(strategy, n=max(todo.most_solutions, sampled))
        steps = max(steps, todo.most_steps)

    bounds, reused = strategy.bounds(steps), reusable_samples(prepared)
    guessed = not config.steps.max_count and bounds != strategy.bounds(steps * 4)
    lengths = [_longest(model) for model in config.generators.values()]
    longest = max(length or 0 for length in lengths) if all(lengths) else None
    pools = {}
    specs = specs_of(config, "generate")
    for role, spec in specs.items():
        if role != "grader" and (role == "generator" or spec.key != specs["generator"].key):
            model = spec.replicas
            gpus = model.tensor_parallel * spec.loads_weights if model.gpus is None else model.gpus
            replicas = model.min_replicas, model.most_replicas
            pools[role] = PoolPlan(model.model, model.engine, *replicas, gpus)
    projection = None
    if pilot or writer.log.tally.problems:
        projection = _project(Run(pilot or writer.folder.url), manifest, problems)
        if pilot and not projection:
            raise UsageError(f"--pilot: {pilot} has no finished problem to project from")
    return Plan(
        strategy=config.strategy.name,
        simulated=manifest.simulated,
        problems=problems,
        ungradable=prepared.golds.ungradable,
        left_out=prepared.golds.left_out,
        first_prompt=first_prompt(config, prepared.todo.first),
        max_requests=problems * bounds.requests - reused,
        max_generated_tokens=longest and (problems * bounds.solutions - reused) * longest,
        reused=reused,
        max_judgements=problems * bounds.requests if config.judge else 0,
        steps_assumed=steps if guessed else None,
        approximate=strategy.needs().continuation,
        pools=pools,
        min_gpus=sum(pool.min_replicas * pool.gpus_per_replica for pool in pools.values()),
        max_gpus=sum(pool.max_replicas * pool.gpus_per_replica for pool in pools.values()),
        projection=projection,
    )


def _longest(config: GeneratorConfig) -> int | None:
    context = config.context_length
    if not context and config.engine in ("vllm", "transformers"):
        context = longest_context(settings_folder(config))
    if not context and config.engine == "simulated":
        context = CONTEXT
    return min(filter(None, (config.max_tokens, context)), default=None)


def _project(pilot: Run, manifest: Manifest, problems: int) -> Projection | None:
    costly = ("strategy", *MODEL_ROLES, "steps", "prompts")
    if changed := pilot.manifest.differences(manifest, *costly):
        raise UsageError(
            f"--pilot: {pilot.path} ran with other settings, so its costs do not carry over:\n  "
            + "\n  ".join(changed)
        )
    status = pilot.status()
    if not status.problems_done:
        return None
    scale = problems / status.problems_done
    return Projection(
        pilot.path,
        status.problems_done,
        round((status.generated_tokens or 0) * scale),
        round(status.verifier_tokens * scale),
        round(status.judge_prompt_tokens * scale),
        round(status.judge_generated_tokens * scale),
        status.gpu_hours * scale,
    )
