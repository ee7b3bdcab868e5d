"""One pass over a file of training rows, and an account of what was left out."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterable
from typing import Any

from rollout.base.hashing import digest
from rollout.config.training import TrainConfig
from rollout.core.steps import StepRule
from rollout.errors import RequestError
from rollout.exports.overlap import normalised
from rollout.problems.rows import Row, read_rows
from rollout.training import examples
from rollout.training.dataset import DatasetBuilder, Tokens
from rollout.training.prm800k import read_prm800k


class DataReading:
    def __init__(
        self,
        config: TrainConfig,
        limit: float,
        encode: Callable[[Any], Tokens],
        path: str,
        seen: Container[int] = (),
    ) -> None:
        """A row beyond `limit` is left out whole: a cut one would teach a false ending or label.

        So is one whose problem is among another reading's `problems`, given as `seen`.
        """
        self.skipped: Counter[str] = Counter()
        self.problems: set[int] = set()
        self.digest = ""
        """Of the examples and not their tokens, since some chat templates print today's date."""
        self.step_rule: StepRule | None = None
        builder, first = DatasetBuilder(), dict[str, str]()
        for row in read_rows(path):
            if rule := examples.read_step_rule(row):
                if self.step_rule not in (None, rule):
                    raise row.error('"step_rule" differs from earlier rows\'; train on one rule')
                self.step_rule = rule
            for example in _examples(config, row, self.skipped):
                try:
                    tokens = encode(example)
                except RequestError as error:
                    raise row.error(str(error)) from error
                if (problem := hash(normalised(example.problem))) in seen:
                    self.skipped["of a problem that is trained on"] += 1
                elif len(tokens.ids) > limit:
                    self.skipped[f"longer than {limit:,} tokens"] += 1
                elif not example.weight or not (tokens.predicted or _has_target(tokens)):
                    self.skipped["without a label or a weight"] += 1
                else:
                    builder.add(tokens, example.weight)
                    self.problems.add(problem)
                    self.digest = digest(self.digest, ascii(example))
            for reason in self.skipped:
                first.setdefault(reason, row.where)
        self.dataset = builder.build()
        self.said = [
            f"left out {count:,} rows: {reason} (first: {first[reason]})"
            for reason, count in self.skipped.items()
        ]


def _has_target(tokens: Tokens) -> bool:
    return not all(map(math.isnan, tokens.targets))


def _examples(config: TrainConfig, row: Row, skipped: Counter[str]) -> Iterable[examples.Example]:
    if (kind := examples.kind_of(row)) != config.kind:
        raise row.error(f"is a row for kind={kind}, among rows for kind={config.kind}")
    if examples.is_prm800k(row):
        return read_prm800k(row, skipped)
    if kind == "prm":
        return examples.read_steps(row, config.labels or "hard")
    return examples.read_outcome(row) if kind == "orm" else examples.read_turn(row)
