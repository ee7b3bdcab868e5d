"""Has samples scored, grouped and graded, and writes the results on them."""

from collections.abc import Callable, Iterable, Sequence

from rollout.config.verifier import VerifierConfig
from rollout.context.abridged_keys import LONG_STEPS, abridged_score_keys
from rollout.context.calls import Calls, has_result, score_key, score_keys_after
from rollout.context.tree import Tree
from rollout.context.verdicts import Verdicts
from rollout.core.node import Node, step_scores_of, steps_of
from rollout.core.problem import Problem
from rollout.core.rope import Rope
from rollout.core.sample import Sample
from rollout.core.scoring import ScoreRequest, Scores, SharedScoreRequest
from rollout.errors import RequestError

_KeyAfter = Callable[..., str]
"""Gives the key of a request from the steps that it adds to a start."""


class Judging:
    def __init__(
        self,
        problem: Problem,
        verifier: str,
        asked: VerifierConfig,
        calls: Calls,
        tree: Tree,
        verdicts: Verdicts,
        abridged_keys: bool,
    ) -> None:
        """`verifier` is the identity of the run's verifier, and `asked` says what it is shown."""
        self._problem = problem
        self._verifier = verifier
        self._asked = asked
        self._calls = calls
        self._abridged = abridged_keys
        self._tree = tree
        self.group, self.grade, self.review = verdicts.group, verdicts.grade, verdicts.review

    async def score(self, samples: Iterable[Sample]) -> None:
        """Equal texts share a request, for which the first pays."""
        requests = _Requests(self._problem, self._verifier, self._asked, self._tree, self._abridged)
        sharing: dict[str, list[tuple[Sample, ScoreRequest]]] = {}
        for sample in samples:
            if sample.score_status is None and not sample.step_count:
                sample.score_status = "empty"
            if sample.score_status is None:
                key, request = requests.of(sample)
                sharing.setdefault(key, []).append((sample, request))
        # An idle engine takes its first step for the first request alone, at a cost that is the
        # same for a few tokens as for a hundred. So the one with most to read goes first.
        keys = sorted(sharing, key=lambda key: -(sharing[key][0][0].generated_tokens or 0))
        started = {
            key: self._calls.start("verifier", sharing[key][0][1], key, cohort=requests)
            for key in keys
        }
        with self._calls.in_progress:
            try:
                await self._calls.wait_for(started.values())
            finally:
                for key, future in started.items():
                    if has_result(future):
                        _set_scores(sharing[key], future.result())


class _Requests:
    def __init__(
        self, problem: Problem, verifier: str, asked: VerifierConfig, tree: Tree, abridged: bool
    ) -> None:
        self._problem = asked.shown(problem)
        self._abridged = abridged
        self._verifier = verifier
        self._asked = asked
        self._tree = tree
        self._starts: dict[tuple[Sample, bool], tuple[Rope[tuple[float, ...]], _KeyAfter]] = {}
        """For the children of each parent: its scores, and its steps hashed once."""

    def of(self, sample: Sample) -> tuple[str, ScoreRequest]:
        """A sample's request, with its key."""
        parent = self._tree.parent(sample)
        finished = sample.finish_reason == "stop"
        known: tuple[float, ...] = ()
        if parent and not parent.finished:
            if isinstance(sample, Node) and self._asked.level != "solution":
                steps = steps_of(sample)
                if (added := steps.beyond(steps_of(parent))) is not None:
                    return self._shared(parent, steps, added, finished)
            elif parent.steps == sample.steps[: parent.step_count]:
                known = parent.step_scores or ()
        request = ScoreRequest(self._problem, self._asked.pieces(sample), finished, known)
        if not (parent and LONG_STEPS <= len(known) == parent.step_count):
            return score_key(self._verifier, request), request
        scored, added = request.steps[: len(known)], request.steps[len(known) :]
        start = SharedScoreRequest(self._problem, Rope(scored), finished, Rope(known))
        return self._keys_after(start)(*added), request

    def _shared(
        self, parent: Sample, steps: Rope[tuple[str, ...]], added: tuple[str, ...], finished: bool
    ) -> tuple[str, ScoreRequest]:
        if (shared := self._starts.get((parent, finished))) is None:
            known = step_scores_of(parent)
            start = SharedScoreRequest(self._problem, steps_of(parent), finished, known)
            shared = self._starts[parent, finished] = known, self._keys_after(start)
        known, key_after = shared
        return key_after(*added), SharedScoreRequest(self._problem, steps, finished, known)

    def _keys_after(self, start: SharedScoreRequest) -> _KeyAfter:
        steps, known = start.counts
        if self._abridged and known == steps >= LONG_STEPS:
            scored = start.shared_steps
            return abridged_score_keys(self._verifier, start.problem, scored, start.finished)
        return score_keys_after(self._verifier, start)


def _set_scores(sharing: Sequence[tuple[Sample, ScoreRequest]], scores: Scores) -> None:
    for sample, request in sharing:
        if not scores.fits(request):
            raise RequestError("the verifier did not give exactly one score for each step")
        sample.score_status = scores.status
        sample.score = scores.score
        if not scores.inherited or scores.step_scores is None:
            sample.step_scores = scores.step_scores
        elif isinstance(sample, Node) and isinstance(request, SharedScoreRequest):
            sample.share_scores(request.shared_known + scores.step_scores)
        else:
            sample.step_scores = request.known + scores.step_scores
        sample.verifier_tokens = sample.verifier_cached_tokens = 0
    first = sharing[0][0]
    first.verifier_tokens = scores.tokens
    first.verifier_cached_tokens = scores.cached_tokens
