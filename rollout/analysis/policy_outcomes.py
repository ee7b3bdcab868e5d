"""What each strategy of some finished runs achieved on each problem, alone and after a probe."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from rollout.base.hashing import hash63
from rollout.config.strategy import StrategyConfig
from rollout.core.sample import Sample
from rollout.core.selection import in_order
from rollout.errors import UsageError
from rollout.store.run import Run
from rollout.strategies import policy

MIN_PROBLEMS = 10
RIGHT, GENERATED, SCORED = range(3)

_COLUMNS = [
    *("problem", "gold", "request_key", "candidate", "answer", "answer_group"),
    *("verdict", "correct"),
]
_COLUMNS += ["score", "generated_tokens", "verifier_tokens"]

Results = npt.NDArray[np.int64]
"""By problem and strategy: RIGHT (0 or 1), and the GENERATED and SCORED tokens."""


@dataclass(frozen=True)
class Outcomes:
    """On the problems that have a gold and that every run has finished."""

    strategies: list[StrategyConfig]
    """Best-of-N at each budget, cheapest first, and then the others."""
    budgets: list[int]
    ids: list[str]
    text_hashes: npt.NDArray[np.int64]
    results: dict[int, Results]
    """By the size of the probe, whose samples are further candidates and are charged once.
    Size 0 is each strategy alone."""
    predicted_pass_rate: dict[int, npt.NDArray[np.float64]]
    pass_rate: npt.NDArray[np.float64]
    """By the gold, over the later half of the best-of-N samples."""
    unseen_by_oracle: list[int]
    """The strategies that use none of that half."""
    left_out: int
    fitted_for: dict[str, Any]
    simulated: bool


def independent_samples(config: StrategyConfig) -> int:
    return config.n if config.structure().independent == "sample" else 0


def check_baseline(largest_n: int) -> None:
    """`largest_n` is that of the best-of-N run, or 0 if there is none."""
    if largest_n < 2:
        raise UsageError(
            "a policy needs a best_of_n run with n of at least 2: it supplies the probe, the "
            "baseline and the budgets"
        )


def read_outcomes(runs: Sequence[Run], max_probe: int = 4) -> Outcomes:
    """The largest best-of-N run supplies the probe, and by its first samples every smaller N."""
    configs = {run: policy.configure(run.config["strategy"], run.path) for run in runs}
    runs = sorted(runs, key=lambda run: (configs[run].n, repr(configs[run])))  # It breaks ties.
    sizes = {run: independent_samples(cfg) for run, cfg in configs.items()}
    pool = max(runs, key=sizes.__getitem__)
    scored, size = pool.config["verifier"] is not None, sizes[pool]
    check_baseline(size)
    _check_alike(pool, runs)
    budgets = sorted({*_ladder(size), *filter(None, sizes.values())})
    # One sample always agrees with itself, so with no verifier it says nothing.
    probe_sizes = [0, *(n for n in budgets if n <= max_probe and (scored or n > 1))]
    firsts = [StrategyConfig(n=n) for n in budgets]
    firsts = list(dict.fromkeys([*firsts, *(configs[run] for run in runs if sizes[run])]))
    others = {configs[run]: run for run in runs if not sizes[run]}
    strategies = [*firsts, *others]

    probes: dict[str, list[list[Sample]]] = {}
    texts, golds, pass_rates, results, seen = {}, {}, {}, {}, set()
    for problem, samples in pool.records(_COLUMNS):
        seen.add(problem.id)
        samples = in_order(samples)
        has_gold = any(sample.verdict not in (None, "no_gold") for sample in samples)
        if has_gold and len(samples) >= size:
            probes[problem.id] = first = [samples[:n] for n in probe_sizes]
            texts[problem.id], golds[problem.id] = hash63(problem.text), problem.gold
            pass_rates[problem.id] = np.mean([bool(s.correct) for s in samples[size // 2 :]])
            results[problem.id] = [_replay(cfg, samples[: cfg.n], first, scored) for cfg in firsts]
    for cfg, run in others.items():
        for problem, samples in run.records(_COLUMNS):
            seen.add(problem.id)
            if problem.id not in probes:
                continue
            if (hash63(problem.text), problem.gold) != (texts[problem.id], golds[problem.id]):
                raise UsageError(f'problem "{problem.id}" differs in {pool.path} and {run.path}')
            results[problem.id].append(_replay(cfg, samples, probes[problem.id], scored))

    ids = sorted(key for key, row in results.items() if len(row) == len(strategies))
    check_enough(len({texts[key] for key in ids}), "the runs share")
    table = np.array([results[key] for key in ids], np.int64)
    return Outcomes(
        strategies=strategies,
        budgets=budgets,
        ids=ids,
        text_hashes=np.array([texts[key] for key in ids], np.int64),
        results={n: table[:, :, index] for index, n in enumerate(probe_sizes)},
        predicted_pass_rate={
            n: np.array([policy.predicted_pass_rate(probes[key][index], scored) for key in ids])
            for index, n in enumerate(probe_sizes)
        },
        pass_rate=np.array([pass_rates[key] for key in ids]),
        unseen_by_oracle=[i for i, cfg in enumerate(strategies) if _draws(cfg) <= size // 2],
        left_out=len(seen) - len(ids),
        fitted_for=policy.conditions(pool.manifest.fingerprint),
        simulated=pool.manifest.simulated,
    )


def check_enough(problems: int, holder: str) -> None:
    if problems < MIN_PROBLEMS:
        raise UsageError(
            f"a policy needs at least {MIN_PROBLEMS} problems with gold answers, and hundreds to "
            f"be any good; {holder} {problems}"
        )


def _ladder(top: int) -> Iterator[int]:
    """1, 2, 3, 4, 6, 8, 12, ..."""
    return (n for power in range(17) for n in (1 << power, 3 << power) if n <= top)


def _draws(config: StrategyConfig) -> int:
    """How many of best-of-N's samples a strategy may start from."""
    return config.n if config.name in ("best_of_n", "adaptive") else getattr(config, "chains", 0)


def _check_alike(pool: Run, runs: Sequence[Run]) -> None:
    for run in runs:
        keys = ("seed", "grader.", *policy.DEPENDS_ON)
        if changed := pool.manifest.differences(run.manifest, *keys):
            raise UsageError(
                f"{run.path} differs from {pool.path} in more than its strategy:\n  "
                + "\n  ".join(changed)
            )


def _replay(
    config: StrategyConfig, samples: list[Sample], probes: list[list[Sample]], scored: bool
) -> Results:
    """What the strategy achieves after each of the probes."""
    if any(sample.generated_tokens is None for sample in samples):
        raise UsageError(
            "a policy weighs tokens, and an import has none without completion_tokens, or if it "
            "is of a search"
        )
    method = config.method(has_scores=scored)
    results = []
    for probe in probes:
        # Imported rows have no key, so only the very same row is the same sample.
        shared = {(sample.position, sample.request_key or sample) for sample in probe}
        rows = _regrouped(probe, samples)
        rows += (s for s in samples if (s.position, s.request_key or s) not in shared)
        chosen = config.choose([row for row in rows if row.candidate], method)
        generated = sum(row.generated_tokens or 0 for row in rows)
        read = sum(row.verifier_tokens or 0 for row in rows)
        results.append((bool(chosen and chosen.correct), generated, read))
    return np.array(results, np.int64)


def _regrouped(probe: list[Sample], samples: list[Sample]) -> list[Sample]:
    """The probe in another run's answer groups, which are matched by an answer that both hold."""
    known = {s.answer: s.answer_group for s in samples if s.answer_group is not None}
    answered = [(s.answer_group, s.answer) for s in probe if s.answer_group is not None]
    groups: dict[int | None, int | None] = {group: -1 - group for group, _ in answered}
    groups |= {group: known[answer] for group, answer in answered if answer in known}
    return [_in_group(sample, groups.get(sample.answer_group)) for sample in probe]


def _in_group(sample: Sample, group: int | None) -> Sample:
    """Most keep their group, and a copy costs more than all the rest of a replay."""
    return sample if group == sample.answer_group else replace(sample, answer_group=group)
