"""Takes an earlier run's results for requests that a new run would make again."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc

from rollout.base.hashing import HashIndex, hash63
from rollout.config.run import RunConfig
from rollout.config.verifier import VerifierConfig
from rollout.context.calls import score_key
from rollout.context.model_judge import judgement_key, stored_judgement
from rollout.core.generation import Completion, Finish
from rollout.core.outcome import Result
from rollout.core.sample import Sample
from rollout.core.scoring import ScoreRequest, Scores
from rollout.errors import DamagedFile, RunStopped
from rollout.loading.stored_settings import keep_settings
from rollout.store.folder import READERS
from rollout.store.manifest import Manifest
from rollout.store.parts import Part
from rollout.store.run import Run
from rollout.store.run_as_input import with_chat
from rollout.store.schema import to_records
from rollout.store.shards import read_parts, read_shard, shard_numbers

REUSE_NEEDS = ("seed", "generator", "prompts.solve")
"""The settings that a run must share with the one whose samples it reuses."""


def as_reused(config: RunConfig, earlier: Manifest) -> RunConfig:
    """A new run's unresolved `config`, with the defaults under which its samples were made."""
    # A pilot's engine is not taken over unasked: on a GPU it could be many times slower.
    chosen = [*earlier.chosen, "generator.engine"]
    return keep_settings(config, earlier.config, chosen, REUSE_NEEDS)


class _Place(NamedTuple):
    shard: int
    part: Part
    """Without its ids, which the index holds in far less memory."""
    problem_bytes: int


class Reuse:
    """Only whole samples of a single request qualify: a search's steps need their token ids."""

    def __init__(self, run: Run, new: Manifest, scores: bool = True) -> None:
        """`new` is of the run that reuses. `scores` is false if the verifier's code was edited."""
        self._run = run
        self._scores = scores and _verifier(run.manifest) == _verifier(new)
        self._verifier = new.identity("verifier")
        grader = run.config["grader"]
        self._judge = run.manifest.identity("judge"), grader["name"], grader.get("rubric")
        stored = run.config["verifier"] or {}
        self._asked = VerifierConfig(
            level=stored.get("level"), prompt_text=stored.get("prompt_text")
        )
        self._index = HashIndex()
        self._places: list[_Place] = []
        numbers = shard_numbers(run.folder)
        with ThreadPoolExecutor(READERS) as readers:
            for start in range(0, len(numbers), READERS):
                some = numbers[start : start + READERS]
                found = readers.map(partial(read_parts, run.folder), some)
                for number, parts in zip(some, found, strict=True):
                    for part in parts:
                        self._add(number, part)
        # Problems finish in about the order of the input, so a few parts are needed at a time.
        self._table = lru_cache(maxsize=8)(self._read)

    def size(self, problem_id: str) -> int:
        """About how many bytes its `results` take. It reads nothing."""
        number = self._index.get(hash63(problem_id))
        return 0 if number is None else self._places[number].problem_bytes

    def results(self, problem_id: str) -> dict[str, Result]:
        number = self._index.get(hash63(problem_id))
        if number is None:
            return {}
        table = self._table(number)
        start = pc.index(table["problem_id"], problem_id).as_py()
        count = pc.sum(pc.equal(table["problem_id"], problem_id)).as_py()
        [record] = to_records(table.slice(start, count))
        problem = with_chat(self._run, record)
        shown = self._asked.shown(problem)
        results: dict[str, Result] = {}
        for s in record.samples:
            if s.request_key and s.finished and s.length_tokens == s.generated_tokens:
                results[s.request_key] = _completion(s)
            if self._scores and s.score is not None and s.kind == "solution":
                request = ScoreRequest(shown, self._asked.pieces(s), not s.cut_off)
                tokens = s.verifier_tokens or 0, s.verifier_cached_tokens or 0
                scores = Scores("scored", s.score, s.step_scores, *tokens)
                results.setdefault(score_key(self._verifier, request), scores)
            if judgement := stored_judgement(s):
                results.setdefault(judgement_key(*self._judge, problem, s.text), judgement)
        return results

    def _add(self, shard: int, part: Part) -> None:
        for problem_id in part.problems:
            self._index.add(hash63(problem_id), len(self._places))
        problem_bytes = part.size // len(part.problems)
        self._places.append(_Place(shard, part._replace(problems=[]), problem_bytes))

    def _read(self, number: int) -> pa.Table:
        place = self._places[number]
        try:
            return read_shard(self._run.folder, place.shard, None, place.part)
        except DamagedFile as error:  # Found in mid-run, when finished work must still be kept.
            raise RunStopped(f"reuse: {error}") from error


def _verifier(manifest: Manifest) -> dict[str, Any]:
    """What a score depends on besides its request, which holds the problem or the whole chat."""
    keys = {key: v for key, v in manifest.fingerprint.items() if key.startswith("verifier.")}
    if template := keys.get("verifier.prompt_text"):
        keys["verifier.prompt_text"] = template.replace("{{ conversation }}", "{{ problem }}")
    return keys


def _completion(sample: Sample) -> Completion:
    completion = Completion(
        sample.output,
        cast(Finish, sample.finish_reason),
        sample.prompt_tokens or 0,
        sample.generated_tokens or 0,
        sample.cached_tokens,
        opened=sample.opened,
        controls=sample.controls,
        thinking_cut=sample.thinking_cut,
    )
    if (data := sample.token_data) is None:
        return completion
    whole = data.whole()
    return replace(
        completion,
        prompt_ids=data.prompt_ids,
        token_ids=whole.token_ids,
        logprobs=whole.logprobs,
        top_ids=whole.top_token_ids,
        top_logprobs=whole.top_logprobs,
    )
