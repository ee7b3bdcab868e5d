"""Finds the problems that `--exclude` names, and says what each matched."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rollout.base.options import flag
from rollout.config.problems import NO_COLUMN, ProblemsConfig
from rollout.core.problem import Problem
from rollout.core.sample import Sample
from rollout.errors import UsageError
from rollout.exports.options import ExportOptions
from rollout.exports.overlap import Exclusions
from rollout.store.run_as_input import input_problems


class Excluded(NamedTuple):
    reason: str
    evaluation_set: str
    evaluation_problem: int
    """Its number in that set, from 1."""
    text: str
    matched_text: str
    shared_words: str

    def entry(self, with_texts: bool) -> dict[str, Any]:
        texts = ("text", "matched_text", "shared_words")
        return {k: v for k, v in self._asdict().items() if with_texts or k not in texts}


class _ExcludedProblems(ProblemsConfig):
    def setting(self, key: str) -> str:
        return flag("exclude_column") if key == "problem_column" else super().setting(key)


class EvaluationSets:
    def __init__(self, options: ExportOptions) -> None:
        """Only the question counts, so nothing else in a file can be a reason to refuse it."""
        config = _ExcludedProblems(
            problem_column=options.exclude_column, gold_column=NO_COLUMN, id_column=NO_COLUMN
        )
        if builtin := [path for path in options.exclude if path.startswith("builtin:")]:
            raise UsageError(
                f"{flag('exclude')}: {builtin[0]} has no end; name a file or a run made from it"
            )
        self._problems: list[tuple[str, int, str]] = []
        try:
            for path in options.exclude:
                name = _name(path, options.exclude)
                problems = input_problems(replace(config, path=path), seed=None)
                self._problems += [(name, n, each.text) for n, each in enumerate(problems, 1)]
        except UsageError as error:
            raise UsageError(f"{flag('exclude')}: {error}") from error
        self._exclusions = Exclusions((text for _, _, text in self._problems), options.ngram)

    def __len__(self) -> int:
        return len(self._exclusions)

    def match(self, problem: Problem, solutions: Sequence[Sample]) -> Excluded | None:
        """A chat's earlier questions count as much as its last."""
        prompt = solutions[0].prompt if solutions else None
        earlier = [content for role, content in (prompt or ())[:-1] if role == "user"]
        for text in (problem.text, *earlier):
            if match := self._exclusions.match(text):
                name, number, matched = self._problems[match.place]
                return Excluded(match.reason, name, number, text, matched, match.words)
        return None


def _name(path: str, paths: Sequence[str]) -> str:
    """The list may be published, so it has no folder. Sets of one name are told apart by number."""

    def last(path: str) -> str:
        return posixpath.basename(path.partition("?")[0].rstrip("/"))

    if sum(last(other) == last(path) for other in paths) > 1:
        return f"{last(path)} ({paths.index(path) + 1})"
    return last(path)
