"""The runs that `strategy.sweep` stands for."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rollout.analysis.policy_outcomes import check_baseline, independent_samples
from rollout.config.build import build
from rollout.config.generator import GeneratorConfig
from rollout.config.run import RunConfig
from rollout.config.settings import merge
from rollout.errors import UsageError
from rollout.store.sweep_folder import RUNS
from rollout.strategies.compute_optimal import ComputeOptimalConfig
from rollout.strategies.policy import Choice, choice_of, configure, describe

MAX_RUNS = 200
SAMPLING_KEYS = (
    *("temperature", "top_p", "top_k", "min_p", "repetition_penalty"),
    *("max_tokens", "thinking_tokens"),
)
_WITHOUT_SCORES: tuple[Choice, ...] = (
    {"name": "best_of_n", "n": 32},
    {"name": "revision", "chains": [1, 4], "length": [2, 4]},
)
_SEARCHES: tuple[Choice, ...] = (
    {"name": "beam", "n": [4, 8, 16]},
    {"name": "lookahead", "n": [4, 8]},
)


def sweep_settings(config: RunConfig) -> ComputeOptimalConfig:
    if not isinstance(config.strategy, ComputeOptimalConfig):
        raise UsageError("strategy.name: a sweep's is compute_optimal; see strategy.sweep")
    if config.strategy.is_fitted:
        raise UsageError("strategy.policy: a sweep fits a policy; `rollout run` applies one")
    return config.strategy


def runs_of(config: RunConfig) -> list[RunConfig]:
    """The largest best-of-N runs come first, so that the others can reuse their samples."""
    settings = sweep_settings(config)
    if settings.select != "auto":
        raise UsageError("strategy.select: set it in the entries of strategy.sweep")
    entries = settings.sweep or _WITHOUT_SCORES + (_SEARCHES if config.verifier else ())
    points = list(itertools.islice(itertools.chain(*map(_grid, entries)), MAX_RUNS + 1))
    if len(points) > MAX_RUNS:
        raise UsageError(f"strategy.sweep: a sweep has at most {MAX_RUNS} runs")
    named = {described(run, config): run for run in (_at(point, config) for point in points)}
    if all(run.generator == config.generator for run in named.values()):
        check_baseline(max(map(_samples, named.values()), default=0))
    runs = []
    for name, run in sorted(named.items(), key=lambda item: _samples(item[1]), reverse=True):
        folder = name.replace("=", "_").replace(" ", "-")
        output = config.output and f"{config.output.rstrip('/')}/{RUNS}/{folder}"
        # An earlier run has one way of sampling, which is taken to be the recipe's own.
        reuse = config.reuse if run.generator == config.generator else None
        runs.append(replace(run, output=output, reuse=reuse))
    return runs


def runs_to_fit(config: RunConfig, runs: Sequence[RunConfig]) -> list[RunConfig]:
    """A policy holds for one way of sampling, the recipe's own, and needs best-of-N under it."""
    own = [run for run in runs if run.generator == config.generator]
    return own if max(map(_samples, own), default=0) > 1 else []


def described(run: RunConfig, config: RunConfig) -> str:
    """Its strategy, and the sampling in which it differs from the recipe."""
    sampling = {key: getattr(run.generator, key) for key in SAMPLING_KEYS}
    changed = {k: v for k, v in sampling.items() if v != getattr(config.generator, k)}
    return describe(choice_of(run.strategy) | changed)


def _samples(run: RunConfig) -> int:
    return independent_samples(run.strategy)


def _grid(entry: Choice) -> Iterator[Choice]:
    """A list stands for each of its values. Keys of the generator come out as `generator.KEY`."""
    entry = merge({}, entry)
    if isinstance(sampling := entry.get("generator"), Mapping):
        del entry["generator"]
        entry |= {f"generator.{key}": value for key, value in sampling.items()}
    values = [value if isinstance(value, list) else [value] for value in entry.values()]
    return (dict(zip(entry, point, strict=True)) for point in itertools.product(*values))


def _at(point: Choice, config: RunConfig) -> RunConfig:
    dotted = [key for key in point if key.startswith("generator.")]
    given = {key.removeprefix("generator."): point[key] for key in dotted}
    if others := given.keys() - set(SAMPLING_KEYS):
        raise UsageError(
            f"strategy.sweep: generator.{min(others)} cannot vary; of the generator's keys, "
            f"these can: {', '.join(SAMPLING_KEYS)}"
        )
    if bare := point.keys() & set(SAMPLING_KEYS):
        raise UsageError(f'strategy.sweep: for "{min(bare)}", write generator.{min(bare)}')
    checked = build(GeneratorConfig, given, "strategy.sweep: generator.")
    return replace(
        config,
        strategy=configure({k: v for k, v in point.items() if k not in dotted}, "strategy.sweep"),
        generator=replace(config.generator, **{key: getattr(checked, key) for key in given}),
        chosen=config.chosen | set(dotted),
    )
