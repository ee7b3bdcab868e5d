"""How long a session takes over one sample of one problem: at first, and once warm (simulated).

python -m benchmarks.session
"""

import argparse
import statistics
import time

import rollout


def seconds_of_calls(local: bool, calls: int) -> list[float]:
    seconds = []
    with rollout.Session("generator.engine=simulated", "strategy.n=1", local=local) as session:
        for seed in range(calls):
            began = time.perf_counter()
            run = session.solve({"path": "builtin:arithmetic", "limit": 1}, seed=seed)
            if run.table().num_rows != 1:
                raise SystemExit(f"the call did not finish: {run.failures()}")
            seconds.append(time.perf_counter() - began)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=20, help="warm calls on each side")
    calls = 1 + parser.parse_args().pairs
    for side, local in (("ray", False), ("local", True)):
        first, *warm = seconds_of_calls(local, calls)
        print(
            f"{side}: first call {first:.2f} s; "
            f"warm calls {statistics.median(warm):.3f} s at the median, {max(warm):.3f} s at most"
        )


if __name__ == "__main__":
    main()
