"""Hard step labels by binary search, beside rollouts from every step, on the simulated card.

    python -m benchmarks.labels

It needs the official vLLM, whose scheduler and cache are real here. The model has Qwen3-8B's shape
and replays made-up continuations: from before a solution's first error some are right, and from
after it none is. Half of the solutions are wrong, at a step that is chosen evenly. A step counts
once it has a label, measured or inferred. Every figure is simulated.
"""

import contextlib
import json
import random
import tempfile
from functools import partial
from pathlib import Path

from pytest import MonkeyPatch

from benchmarks.gpu.models import write_config, write_model
from benchmarks.gpu.shapes import QWEN3_8B, TINY
from benchmarks.gpu.steps import with_steps
from benchmarks.gpu.vocabulary import SEPARATOR, random_steps
from benchmarks.harness import WARM_UP, Timed, compare, options
from benchmarks.runs import Runs, Workload
from benchmarks.shepherd import METHODS, labelled, write_solutions
from tests.support import card

STEPS = range(4, 17)
"""Of 40 tokens each. Math-Shepherd's solutions to MATH have about as many."""
CONTINUATIONS = 4
RECOVERS = 0.7
"""The chance that a continuation of a prefix with no error is right."""


def make_problem(name: str) -> tuple[dict[str, str], dict[str, object]]:
    """A row with its solution, and all that the model may write for it."""
    chance = random.Random(name)

    def ending(steps: int, right: bool) -> list[str]:
        return [*random_steps(steps - 1, chance.random()), rf"So it is \boxed{{{int(right)}}}."]

    count = chance.choice(STEPS)
    good = chance.choice([count, chance.randrange(count)])
    steps = ending(count, good == count)
    completions = [
        SEPARATOR.join(steps[:given] + ending(rest, given <= good and chance.random() < RECOVERS))
        for given in range(1, count)
        for rest in [max(1, round((count - given) * chance.uniform(0.5, 1.5)))] * CONTINUATIONS
    ]
    problem = f"Problem {name}.{random_steps(2, name)[1]}?"
    row = {"problem_id": name, "problem": problem, "gold": "1", "text": SEPARATOR.join(steps)}
    return row, {"problem": problem, "completions": completions}


def write_inputs(folder: Path, sizes: dict[tuple[int, str], int]) -> dict[tuple[int, str], dict]:
    """The `problems` section of each turn. The sides' texts differ only in their first words,
    so that neither finds the other's prefixes in the cache."""
    sections = {}
    with (folder / "traces.jsonl").open("w") as traces:
        for (pair, side), size in sizes.items():
            rows = []
            for index in range(size):
                row, trace = make_problem(f"{pair}-{index}")
                row["problem"] = trace["problem"] = f"{side}: {row['problem']}"
                rows.append(row)
                traces.write(f"{json.dumps(trace)}\n")
            sections[pair, side] = write_solutions(folder / f"{side}{pair}.jsonl", rows)
    return sections


def main() -> None:
    args = options(__doc__, pairs=1, solutions=200, rollouts=8, speed=1.0)
    names = ("hard-binary", "every-step", "hard-every-step")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        sizes = {(pair, side): args.solutions for pair in range(args.pairs) for side in names}
        inputs = write_inputs(folder, sizes | {(WARM_UP, names[0]): 2})
        write_model(folder / "model", TINY, "generator")
        write_config(folder / "model", QWEN3_8B)
        log = folder / "steps.jsonl"
        card.plug_in(MonkeyPatch(), traces=folder / "traces.jsonl", log=log, speed=args.speed)
        generator = {"engine": "vllm", "model": str(folder / "model"), "max_tokens": 2048}
        workload = Workload(args.solutions, generator=generator | {"gpus": 1})

        def turn(side: str, pair: int) -> Timed:
            strategy = {"name": "shepherd", "rollouts": args.rollouts, **METHODS[side]}
            settings = {"problems": inputs[pair, side], "strategy": strategy}
            return labelled(*runs.execute(workload.of(pair, settings)))

        with Runs() as runs:
            turn(names[0], WARM_UP)
            logged = {name: partial(with_steps, log, partial(turn, name)) for name in names}
            sides = {name: contextlib.nullcontext(each) for name, each in logged.items()}
            compare(sides, args, {"every-step": 3})


if __name__ == "__main__":
    main()
