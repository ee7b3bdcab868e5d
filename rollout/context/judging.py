"""Has samples scored, grouped and graded, and writes the results on them."""

import asyncio
from collections.abc import Iterable, Sequence

from rollout.config.verifier import VerifierConfig
from rollout.context.calls import Calls, has_result, score_key
from rollout.context.tree import Tree
from rollout.context.verdicts import Verdicts
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.core.scoring import ScoreRequest, Scores
from rollout.errors import RequestError


class Judging:
    def __init__(
        self,
        problem: Problem,
        verifier: str,
        asked: VerifierConfig,
        calls: Calls,
        tree: Tree,
        verdicts: Verdicts,
    ) -> None:
        """`verifier` is the identity of the run's verifier, and `asked` says what it is shown."""
        self._problem = problem
        self._verifier = verifier
        self._asked = asked
        self._calls = calls
        self._tree = tree
        self.group, self.grade, self.review = verdicts.group, verdicts.grade, verdicts.review

    async def score(self, samples: Iterable[Sample]) -> None:
        """Equal texts share a request, for which the first pays."""
        sharing: dict[str, list[Sample]] = {}
        started: dict[str, asyncio.Future[Scores]] = {}
        for sample in samples:
            if sample.score_status is None and not sample.steps:
                sample.score_status = "empty"
            if sample.score_status is None:
                request = self._score_request(sample)
                key = score_key(self._verifier, request)
                sharing.setdefault(key, []).append(sample)
                if key not in started:
                    started[key] = self._calls.start("verifier", request, key)
        with self._calls.in_progress:
            try:
                await self._calls.wait_for(started.values())
            finally:
                for key, future in started.items():
                    if has_result(future):
                        _set_scores(sharing[key], future.result())

    def _score_request(self, sample: Sample) -> ScoreRequest:
        parent = self._tree.parent(sample)
        known: tuple[float, ...] = ()
        if parent and not parent.finished and parent.steps == sample.steps[: len(parent.steps)]:
            known = parent.step_scores or ()
        finished = sample.finish_reason == "stop"
        return ScoreRequest(
            self._asked.shown(self._problem), self._asked.pieces(sample), finished, known
        )


def _set_scores(samples: Sequence[Sample], scores: Scores) -> None:
    for sample in samples:
        if scores.step_scores is not None and len(scores.step_scores) != len(sample.steps):
            raise RequestError("the verifier did not give exactly one score for each step")
        sample.score_status = scores.status
        sample.score = scores.score
        sample.step_scores = scores.step_scores
        sample.verifier_tokens = sample.verifier_cached_tokens = 0
    samples[0].verifier_tokens = scores.tokens
    samples[0].verifier_cached_tokens = scores.cached_tokens
