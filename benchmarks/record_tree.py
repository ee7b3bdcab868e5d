"""Prints the shape of a beam search's trees, for `benchmarks.verifier` to replay.

    python -m benchmarks.record_tree RUN > benchmarks/tree.jsonl

A line has a problem's length in tokens, and each round's distinct steps: the place of the step's
parent in the round before, and its own length.
"""

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.runs import SMALL
from rollout.store.run import Run


def shapes(run: Run, length: Callable[[str], int]) -> Iterator[dict[str, Any]]:
    for problem, samples in run.records():
        steps_of = {None: ()} | {sample.position: sample.steps for sample in samples}
        before, rounds = [()], []
        for depth in itertools.count(1):
            parents = {s.steps: steps_of[s.parent] for s in samples if len(s.position) == depth}
            grown = {steps: parent for steps, parent in parents.items() if steps != parent}
            if not grown:
                break
            rounds.append(
                [
                    [before.index(parent), length("\n".join(("", *steps[len(parent) :])))]
                    for steps, parent in grown.items()
                ]
            )
            before = list(grown)
        yield {"problem": length(problem.text), "rounds": rounds}


if __name__ == "__main__":
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMALL)
    for shape in shapes(Run(sys.argv[1]), lambda text: len(tokenizer.tokenize(text))):
        print(json.dumps(shape, separators=(",", ":")))
