"""Totals over problems. Each shard's footer holds its own, so a status reads no samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

from rollout.core.pass_rate import unbiased
from rollout.core.sample import DEPTH_LIMIT, Sample
from rollout.core.selection import best_score, vote, weighted_vote
from rollout.store.schema import Record


@dataclass
class Tally:
    problems: int = 0
    rows: int = 0
    solutions: int = 0
    cut_off: int = 0
    looped: int = 0
    """Those of the cut-off solutions that were ended for repeating themselves."""
    unanswered: int = 0
    undecided: int = 0
    duplicates: int = 0
    timeouts: int = 0
    special_tokens: int = 0
    scored: int = 0
    unscored: int = 0
    depth_limited: int = 0

    graded: int = 0
    """Problems with a gold. Each of the next six counts those that it gets right."""
    one_sample: float = 0.0
    vote: int = 0
    weighted: int = 0
    best: int = 0
    selected: int = 0
    any_correct: int = 0

    good_steps: int = 0
    bad_steps: int = 0
    unlabelled_steps: int = 0
    inferred_steps: int = 0
    rollouts: int = 0
    rollouts_cut_off: int = 0

    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    verifier_tokens: int = 0
    verifier_cached_tokens: int = 0
    judge_prompt_tokens: int = 0
    judge_generated_tokens: int = 0
    reused_tokens: int = 0
    uncounted: int = 0
    """Rows whose generated tokens are unknown, as an import's may be."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @classmethod
    def of(cls, records: Iterable[Record]) -> "Tally":
        tally = cls()
        for problem, samples in records:
            tally.problems += 1
            tally.rows += len(samples)
            tally._count_costs(samples)
            solutions = [sample for sample in samples if sample.kind == "solution"]
            tally._count_solutions(solutions)
            verdicts = {solution.verdict for solution in solutions} or {problem.gold or "no_gold"}
            if "no_gold" not in verdicts:
                tally._count_accuracy([sample for sample in solutions if sample.candidate])
        return tally

    def _count_costs(self, samples: Sequence[Sample]) -> None:
        for sample in samples:
            self.prompt_tokens += sample.prompt_tokens or 0
            self.cached_tokens += sample.cached_tokens or 0
            self.generated_tokens += sample.generated_tokens or 0
            self.reused_tokens += sample.reused_tokens or 0
            self.uncounted += sample.generated_tokens is None
            self.depth_limited += DEPTH_LIMIT in sample.notes
            self.verifier_tokens += sample.verifier_tokens or 0
            self.verifier_cached_tokens += sample.verifier_cached_tokens or 0
            self.judge_prompt_tokens += sample.judge_prompt_tokens or 0
            self.judge_generated_tokens += sample.judge_generated_tokens or 0
            if sample.score_status is not None:
                self.scored += sample.score is not None
                self.unscored += sample.score is None

    def _count_solutions(self, solutions: Sequence[Sample]) -> None:
        self.solutions += len(solutions)
        self.duplicates += len(solutions) - len({(s.reasoning, s.text) for s in solutions})
        for solution in solutions:
            self.cut_off += solution.cut_off
            self.looped += solution.finish_reason == "loop"
            self.unanswered += solution.answer is None and solution.verdict not in (
                "correct",
                "wrong",
            )
            self.undecided += solution.verdict == "undecided"
            self.timeouts += solution.verdict == "timeout"
            self.special_tokens += solution.verdict == "special_token"
            if labels := solution.step_labels:
                self.good_steps += labels.count(True)
                self.bad_steps += labels.count(False)
                self.unlabelled_steps += labels.count(None)
                self.inferred_steps += sum(solution.step_inferred or ())
                self.rollouts += sum(filter(None, (solution.step_rollouts or ())[:-1]))
                self.rollouts_cut_off += sum(filter(None, (solution.step_truncated or ())[:-1]))

    def _count_accuracy(self, candidates: Sequence[Sample]) -> None:
        self.graded += 1
        right = [sample for sample in candidates if sample.correct]
        if right:
            counted = unbiased(candidates)
            self.one_sample += sum(bool(sample.correct) for sample in counted) / len(counted)
            self.any_correct += 1
            self.selected += any(sample.selected for sample in right)
            self.vote += vote(candidates) in right
            if candidates[0].score_status is not None:
                self.weighted += weighted_vote(candidates) in right
                self.best += best_score(candidates) in right
