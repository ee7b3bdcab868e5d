"""How well a verifier finds the first wrong step of labelled solutions."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rollout.config.run import RunConfig
from rollout.core.scoring import ScoreRequest, Scores
from rollout.errors import UsageError
from rollout.runs.resolve import HasGpus, placed
from rollout.verifiers import resolve_verifier, scores_steps
from rollout.verifiers.evaluation import Evaluation, measure, read_labelled


def with_step_verifier(config: RunConfig, has_gpus: HasGpus) -> RunConfig:
    """The config with its verifier resolved. Refuses one that cannot score steps."""
    if not config.verifier:
        raise UsageError("evaluate needs a verifier; set verifier.model")
    verifier = resolve_verifier(placed(config.verifier, has_gpus))
    if not scores_steps(verifier):
        raise UsageError("this verifier scores whole solutions; a judge needs verifier.level=step")
    return replace(config, verifier=verifier)


def evaluate(
    path: str, score: Callable[[Sequence[ScoreRequest]], list[Scores]], threshold: float
) -> Evaluation:
    """Checks the whole file, and then calls `score` once."""
    if not 0 < threshold < 1:
        raise UsageError(f"the threshold must be between 0 and 1, not {threshold}")
    solutions = read_labelled(path)
    results = score([solution.request for solution in solutions])
    return measure([solution.label for solution in solutions], results, threshold)
