"""How many of a run's requests `reuse` is sure to spare it."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from rollout.runs.prepare import Prepared
from rollout.store.run import Run

_PROBLEM = ["problem_id", "problem_hash"]
_COLUMNS = [
    *_PROBLEM,
    *("sample_id", "kind", "origin", "request_key", "finish_reason"),
    *("length_tokens", "generated_tokens"),
]


def reusable_samples(prepared: Prepared) -> int:
    """The earlier run's whole, independent samples that this run's unfinished problems may draw."""
    config = prepared.config
    most = config.strategy.first_samples()
    if not config.reuse or not most:
        return 0
    earlier = Run(config.reuse)
    if earlier.manifest.differences(prepared.writer.manifest, "prompts.system"):
        return 0
    found = Counter[tuple[str, int]]()
    for table in earlier.tables(_COLUMNS):
        rows = _whole_samples(table, most)
        found.update(zip(*(rows[column].to_pylist() for column in _PROBLEM), strict=True))
    problems = (task.problem for task in prepared.todo if not task.problem.solutions)
    return sum(found[problem.id, problem.content_hash] for problem in problems)


def _whole_samples(table: pa.Table, most: int) -> pa.Table:
    """As `Reuse` takes them. A row that also paid for rollouts is generated again, and a search
    asks for a step at a time, even where one step is a whole solution."""
    searched = table.filter(pc.field("kind") == "step")["problem_id"].unique()
    return table.filter(
        pc.field("sample_id").isin([str(index) for index in range(most)])
        & (pc.field("origin") == "sample")
        & pc.field("request_key").is_valid()
        & (pc.field("finish_reason") != "pause")
        & (pc.field("length_tokens") == pc.field("generated_tokens"))
        & ~pc.field("problem_id").isin(searched)
    )
