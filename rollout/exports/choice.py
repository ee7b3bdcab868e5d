"""What tells good solutions from the rest: verdicts, a score, a vote, or nothing."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rollout.base.options import flag
from rollout.base.plugins import is_plugin
from rollout.config.grader import GraderConfig
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.exports.filters import Filters
from rollout.exports.options import ExportOptions
from rollout.store.run import Run

MARGIN = 0.1
AGREEMENT = 0.5

Rank = tuple[float, ...]
"""Higher is better."""


class Sides(NamedTuple):
    """The good and the bad replies to one prompt."""

    good: list[Sample]
    bad: list[Sample]


class Choice:
    def __init__(self, run: Run, options: ExportOptions, filters: Filters) -> None:
        self._run, self._options, self._filters = run, options, filters
        scores = [name for name in ("score", "reward") if run.has(name)]
        if options.score and options.score not in scores:
            raise UsageError(f"{flag('score')}: no row of {run.path} has a {options.score}")
        if run.config.get("judge") and run.config["grader"]["name"] != "judge":
            # That judge rates only what the grader left undecided, which is no reason to prefer it.
            scores = [name for name in scores if name != "reward" or options.score == name]
        self._columns = sorted(scores, key=lambda name: name != options.score)
        self.score = options.score or next(iter(scores), None)
        """The column that ranks solutions."""
        self.select = options.select or _usual(run, scores)
        self._margin = MARGIN if options.margin is None else options.margin
        self._agreement = AGREEMENT if options.min_agreement is None else options.min_agreement
        self._check()

    def _check(self) -> None:
        path, options = self._run.path, self._options
        for name, select in (("margin", "best"), ("min_agreement", "vote")):
            if getattr(options, name) is not None and self.select != select:
                raise UsageError(f"{flag(name)}: is only for {flag('select', select)}")
        if not self.score and (self.select == "best" or options.min_score is not None):
            raise UsageError(
                f"{path} has no scores; add them with: "
                f"rollout score {path} verifier.model=... output=..."
            )
        if self.select == "vote" and not self._run.has("answer_group"):
            raise UsageError(f"{path} has no final answers, so there is nothing to vote on")

    @property
    def scorer(self) -> str:
        """Scores can be compared where this is the same."""
        if self.score == "score":
            return self._run.manifest.identity("verifier")
        return self._run.manifest.identity("grader") + self._run.manifest.identity("judge")

    def describe(self) -> str:
        """What chose the rows, in words that hold none of the user's text."""
        grader = "the run's grader"
        if self._run.config["grader"]["name"] == "judge":
            grader = "a judge (model-labelled)"
        elif self._run.config.get("judge"):
            grader += ", and of a judge (model-labelled) where that could not decide"
        if self.select == "all":
            return "no grader, score or vote; these are unjudged samples, and may be wrong"
        if self.select == "vote":
            return (
                f"the vote of at least {self._agreement:.0%} of a problem's samples "
                "(model-labelled); no gold was used, and the winners may be wrong"
            )
        if self.select == "right":
            return f"the verdicts of {grader}"
        if self.score == "reward":
            return f"the rewards of {grader}; the best may still be wrong"
        return "the scores of a verifier (model-labelled); the best may still be wrong"

    def unsuited(self, solutions: Sequence[Sample]) -> str | None:
        if self.select != "vote":
            return None
        if winner(solutions) is None:
            return "the vote has no winner"
        if (agreement(solutions) or 0) < self._agreement:
            return f"agreement below {self._agreement:g}"
        return None

    def rank(self, sample: Sample) -> Rank:
        """The other score breaks ties, and then thinking that ended by itself."""
        scores = [*(getattr(sample, name) for name in self._columns), None, None][:2]
        return (*(-math.inf if each is None else each for each in scores), not sample.thinking_cut)

    def good(self, solutions: Sequence[Sample]) -> list[Sample]:
        """Those that a model may learn to imitate."""
        filters = self._filters
        if self.select == "right":
            right = filters.drop(solutions, "wrong", lambda sample: sample.verdict == "wrong")
            usable = filters.outcomes(right, hinted=True)
        elif self.select == "vote":
            group = winner(solutions)
            voters = self._voters(solutions)
            usable = filters.drop(voters, "lost the vote", lambda s: s.answer_group != group)
        elif self.select == "best":
            usable = self._scored(solutions)
        else:
            usable = filters.finished(solutions)
        return filters.distinct(self.high_enough(usable))

    def labelled(self, solutions: Sequence[Sample]) -> list[tuple[Sample, bool]]:
        """Each solution that is known to be good or bad, and whether it is good."""
        filters = self._filters
        if self.select == "vote":
            group = winner(solutions)
            return [(s, s.answer_group == group) for s in filters.distinct(self._voters(solutions))]
        return [(s, bool(s.correct)) for s in filters.distinct(filters.outcomes(solutions))]

    def sides(self, solutions: Sequence[Sample]) -> list[Sides]:
        groups: dict[object, Sides] = {}
        for sample, is_good in self.labelled(solutions):
            sides = groups.setdefault(sample.prompt, Sides([], []))
            if is_good:
                sides.good.append(sample)
            else:
                sides.bad.append(sample)
        return list(groups.values())

    def pairs(self, solutions: Sequence[Sample]) -> list[tuple[Sample, Sample]]:
        """A better and a worse reply to one prompt. No reply is used twice."""
        if self.select == "best":
            return self._pairs_by_score(solutions)
        pairs: list[tuple[Sample, Sample]] = []
        for good, bad in self.sides(solutions):
            good = self._best_first(self.high_enough(good))
            pairs += zip(good, bad, strict=False)
            self._filters.dropped["nothing to pair it with"] += abs(len(good) - len(bad))
        return pairs

    def high_enough(self, samples: Iterable[Sample]) -> list[Sample]:
        least = self._options.min_score
        if least is None:
            return list(samples)
        return self._filters.drop(samples, f"score below {least:g}", self._is_too_low)

    def _pairs_by_score(self, solutions: Sequence[Sample]) -> list[tuple[Sample, Sample]]:
        """The best with the worst, the second with the second worst, and so on."""
        groups: dict[object, list[Sample]] = {}
        for sample in self._best_first(self._filters.distinct(self._scored(solutions))):
            groups.setdefault(sample.prompt, []).append(sample)
        pairs, dropped = [], self._filters.dropped
        for ranked in groups.values():
            dropped["nothing to pair it with"] += len(ranked) % 2
            for better, worse in zip(ranked[: len(ranked) // 2], reversed(ranked), strict=False):
                gap = round(self.rank(better)[0] - self.rank(worse)[0], 9)
                if gap == 0 or gap < self._margin:
                    dropped[f"scores tie, or differ by less than {self._margin:g}"] += 2
                elif self._is_too_low(better):
                    dropped[f"score below {self._options.min_score:g}"] += 2
                else:
                    pairs.append((better, worse))
        return pairs

    def _is_too_low(self, sample: Sample) -> bool:
        least = self._options.min_score
        return least is not None and self.rank(sample)[0] < least

    def _best_first(self, samples: Iterable[Sample]) -> list[Sample]:
        return sorted(samples, key=self.rank, reverse=True)

    def _scored(self, solutions: Sequence[Sample]) -> list[Sample]:
        finished = self._filters.finished(solutions)
        return self._filters.drop(finished, "not scored", lambda s: self.rank(s)[0] == -math.inf)

    def _voters(self, solutions: Sequence[Sample]) -> list[Sample]:
        finished = self._filters.finished(solutions)
        return self._filters.drop(finished, "no final answer", lambda s: s.answer_group is None)


def winner(solutions: Iterable[Sample]) -> int | None:
    """The answer group with the most votes. A tie has no winner, and one voice is no vote."""
    votes = Counter(s.answer_group for s in solutions if s.candidate and s.answer_group is not None)
    (group, most), (_, second), *_ = [*votes.most_common(2), (None, 0), (None, 0)]
    return group if most > max(second, 1) else None


def agreement(solutions: Sequence[Sample]) -> float | None:
    """The share of the candidates that gave the commonest answer."""
    groups = [sample.answer_group for sample in solutions if sample.candidate]
    votes = Counter(group for group in groups if group is not None)
    return max(votes.values()) / len(groups) if votes else None


def _usual(run: Run, scores: Sequence[str]) -> str:
    """A run that was meant to be judged never falls back on something weaker by itself."""
    grader = run.config["grader"]["name"]
    if grader == "none":
        if scores or run.config.get("verifier"):
            return "best"
        if "grader.name" not in run.manifest.chosen:
            logging.getLogger("rollout").warning(
                "%s has no golds and no scores, so every finished sample counts, right or wrong",
                run.path,
            )
        return "all"
    verdicts = {
        v for table in run.tables(["verdict"]) for v in table["verdict"].unique().to_pylist()
    }
    if verdicts & {"correct", "wrong"} or run.has("step_labels"):
        return "right"
    if GraderConfig(name=grader).needs_gold and not run.has("gold"):
        ways = [
            f"{flag('select', 'vote')} takes the vote's winners",
            *[f"{flag('select', 'best')} the best by score"] * bool(scores),
            f"{flag('select', 'all')} every finished sample",
        ]
        raise UsageError(
            f"{run.path} has no verdicts, since its problems have no gold answers; "
            + ", ".join(ways)
        )
    return "best" if is_plugin(grader) and "reward" in scores else "right"
