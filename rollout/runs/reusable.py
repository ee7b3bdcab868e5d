"""How many of a run's requests `reuse` is sure to spare it."""

from collections import Counter

from rollout.runs.prepare import Prepared
from rollout.store.run import Run

_COLUMNS = ["problem_hash", "sample_id", "origin", "request_key", "finish_reason", "problem_id"]


def reusable_samples(prepared: Prepared) -> int:
    """The earlier run's whole, independent samples that this run's unfinished problems may draw."""
    config = prepared.config
    most = config.strategy.first_samples()
    if not config.reuse or not most:
        return 0
    wanted = {str(index) for index in range(most)}
    found = Counter[tuple[str, int]]()
    for table in Run(config.reuse).tables(_COLUMNS):
        for row in table.to_pylist():
            is_whole = row["request_key"] and row["finish_reason"] != "pause"
            if is_whole and row["origin"] == "sample" and row["sample_id"] in wanted:
                found[row["problem_id"], row["problem_hash"]] += 1
    problems = (task.problem for task in prepared.todo if not task.problem.solutions)
    return sum(found[problem.id, problem.content_hash] for problem in problems)
