"""The tokens generated twice when a replica is lost every minute, in long traces (simulated).

    python -m benchmarks.survival

The real driver, scheduler, pools and replicas run in one process and in virtual time. The baseline
drops the replicas' pieces, so a lost request starts again from nothing.
"""

import argparse
import asyncio
import logging
import random
import tempfile
from typing import NamedTuple

from rollout.store.run import Run
from tests.support.faults import Breakable
from tests.support.local import SIMULATED, LocalScheduler, driver_of, prepared, rows
from tests.support.virtual import run_virtually

TOKEN_SECONDS, LOSS_SECONDS, START_SECONDS, GIVE_UP_SECONDS = 0.025, 60, 20, 4 * 3600
LOSSES = ("preempted", "dead", "draining")
"""Its node vanishes; its process crashes; its node is given notice."""


class Forgetful(Breakable):
    async def collect(self):
        return (await super().collect())._replace(pieces=())


class Outcome(NamedTuple):
    generated: int
    rows: list[dict]
    losses: int
    seconds: float
    stopped: str | None

    @property
    def twice(self) -> float:
        """The share of all generated tokens that are in no row."""
        return 1 - sum(row["generated_tokens"] for row in self.rows) / self.generated


def measure(
    loss: str | None, replicas: int, problems: int, tokens: int, kind: type[Breakable] = Breakable
) -> Outcome:
    generators: list[Breakable] = []
    at_death: dict[Breakable, int] = {}
    rng = random.Random(0)

    def launch(spec) -> Breakable:
        replica = kind(spec, start_seconds=START_SECONDS)
        if spec.kind == "generator":
            generators.append(replica)
        return replica

    def loaded() -> list[Breakable]:
        return [each for each in generators if hasattr(each, "_engine")]

    async def disturb(job) -> tuple[int, float, str | None]:
        driver, scheduler, losses = driver_of(job), LocalScheduler(launch), 0
        running, clock = asyncio.create_task(driver.run(scheduler)), asyncio.get_running_loop().time
        # Losses fall anywhere between two pieces.
        while not (await asyncio.wait([running], timeout=LOSS_SECONDS + rng.uniform(-3, 3)))[0]:
            if clock() > GIVE_UP_SECONDS:
                driver.interrupt("it gets nowhere")
            if loss and (living := [each for each in loaded() if each.state == "well"]):
                (victim := rng.choice(living)).lose(loss)
                if loss != "draining":  # Here, unlike a dead process, it runs until it is stopped.
                    at_death[victim] = victim._engine.generated
                losses += 1
        await scheduler.close()
        return losses, clock(), running.result()

    with tempfile.TemporaryDirectory() as output:
        job = prepared(
            output,
            *SIMULATED,
            *(f"problems.limit={problems}", "strategy.n=4", "generator.max_requests=16"),
            *(f"generator.min_replicas={replicas}", f"generator.max_replicas={replicas}"),
            f"generator.simulation.thinking_tokens={tokens}",
            "generator.simulation.thinking_spread=0",
            f"generator.simulation.token_seconds={TOKEN_SECONDS}",
        )
        ending = run_virtually(disturb(job))
        generated = sum(at_death.get(each, each._engine.generated) for each in loaded())
        return Outcome(generated, rows(Run(output)), *ending)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"replicas": 8, "problems": 64, "tokens": 16_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    size = vars(parser.parse_args())
    logging.getLogger("rollout").setLevel(logging.ERROR)
    undisturbed = measure(None, **size)
    print(f"undisturbed: {undisturbed.generated:,} tokens in {undisturbed.seconds:,.0f} s")
    sides = [("preempted", Forgetful), *((loss, Breakable) for loss in LOSSES)]
    for loss, kind in sides:
        outcome = measure(loss, kind=kind, **size)
        name = f"{loss}, from nothing" if kind is Forgetful else loss
        ending = "the same rows" if outcome.rows == undisturbed.rows else "missing or other rows"
        print(
            f"{name}: {outcome.twice:.1%} of tokens generated twice, in {outcome.losses} losses "
            f"and {outcome.seconds:,.0f} s; {outcome.stopped or ending}"
        )


if __name__ == "__main__":
    main()
