"""A compute-optimal policy on simulated problems that its fit never saw.

    python -m benchmarks.compute_optimal mixed|noisy|votes|alike FOLDER

The policy is fitted to a sweep with seed 0, and then run at each budget with seed 1, which gives
other problems. A second sweep measures every single strategy on those. The same command resumes.
"""

import sys
from dataclasses import replace

import numpy as np

from rollout.analysis.policy_outcomes import read_outcomes
from rollout.config.settings import merge
from rollout.loading.load import load
from rollout.runs.prepare import prepare
from rollout.runs.sweep import sweep
from rollout.runs.sweep_grid import runs_of
from rollout.store.run import Run
from rollout.strategies.policy import choice_of, describe
from rollout_jobs.commands.fit import print_fit
from rollout_jobs.terminal import TerminalRuntime

COMMON = {
    "problems": {"path": "builtin:arithmetic", "limit": 1000},
    "generator": {"engine": "simulated", "simulation": {"step_error": 0.2, "agreement": 0.3}},
    "verifier": {"engine": "simulated"},
    "strategy": {
        "name": "compute_optimal",
        "max_probe": 2,
        "bins": 5,
        "sweep": [
            {"name": "best_of_n", "n": 32},
            {"name": "beam", "n": 2, "width": 2},
            {"name": "beam", "n": [4, 8, 16], "width": [2, 4]},
            {"name": "lookahead", "n": [4, 8]},
            {"name": "revision", "chains": [1, 4], "length": [2, 4]},
        ],
    },
}
SETTINGS = {
    # One sample is right from 80% of the time down to 7%. The verifier has its default noise.
    "mixed": {
        "problems": {"min_operations": 1, "max_operations": 12},
        "verifier.simulation.noise": 1.0,
    },
    # The same problems, a better model (from 90% down to 28%) and a noisier verifier.
    "noisy": {
        "problems": {"min_operations": 1, "max_operations": 12},
        "generator.simulation.step_error": 0.1,
        "verifier.simulation.noise": 2.0,
    },
    # The problems and model of `noisy` with no verifier, so there is only a vote to allocate.
    "votes": {
        "problems": {"min_operations": 1, "max_operations": 12},
        "generator.simulation.step_error": 0.1,
        "verifier": None,
        "strategy": {"max_probe": 4, "sweep": [{"name": "best_of_n", "n": 32}]},
    },
    # Every problem is as hard as the next, and the verifier is weak.
    "alike": {
        "problems": {"min_operations": 4, "max_operations": 4},
        "verifier.simulation.noise": 8.0,
    },
}
BUDGETS = (2, 3, 4, 6, 8, 12, 16, 32)


def tokens_to_reach(accuracy: float, points: np.ndarray) -> float:
    """The least mean tokens with which one of `points`, or a mixture of two, is that accurate."""
    mixtures = [
        low_cost + (accuracy - low) / (high - low) * (high_cost - low_cost)
        for low, low_cost in points
        for high, high_cost in points
        if low < accuracy <= high
    ]
    return min([*mixtures, *points[points[:, 0] >= accuracy, 1]], default=np.inf)


def main(setting: str, folder: str) -> None:
    settings = merge(COMMON, SETTINGS[setting])
    fitting = load({**settings, "seed": 0, "output": f"{folder}/fit"})
    unseen = load({**settings, "seed": 1, "output": f"{folder}/unseen"})
    with TerminalRuntime() as session:
        fitted = sweep(fitting, session.execute)
        print_fit(fitted.fit, fitted.policy_file, as_json=False)
        sweep(unseen, session.execute)
        for n in BUDGETS:
            strategy = replace(unseen.strategy, n=n, policy=fitting.output)
            config = replace(unseen, strategy=strategy, output=f"{folder}/policy-{n}")
            if stopped := session.execute(prepare(config)):
                sys.exit(stopped)

    outcomes = read_outcomes([Run(run.output) for run in runs_of(unseen)])
    singles = outcomes.results[0].mean(axis=0)[:, :2]
    print(f"\nEach strategy alone, on {len(outcomes.ids):,} unseen problems (simulated)")
    for strategy, (accuracy, tokens) in zip(outcomes.strategies, singles, strict=True):
        print(f"{describe(choice_of(strategy)):<36}{accuracy:>7.1%}{tokens:>8,.0f}")
    print("\nThe policy on those problems, and the tokens that others need for its accuracy")
    print("budget  accuracy  tokens  best-of-N  best single, in hindsight")
    for n in BUDGETS:
        status = Run(f"{folder}/policy-{n}").status()
        accuracy = status.accuracy["selected"]
        best_of_n = tokens_to_reach(accuracy, singles[: len(outcomes.budgets)])
        print(
            f"{n:>6}{accuracy:>10.1%}{status.generated_tokens / status.problems_done:>8,.0f}"
            f"{best_of_n:>11,.0f}{tokens_to_reach(accuracy, singles):>13,.0f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
