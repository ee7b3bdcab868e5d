"""What a verifier computes under a real beam search."""

import pytest

from rollout.store.run import Run
from rollout_actors.local import LocalReplica
from tests.support.local import execute, prepared
from tests.support.models import SMALL_MODEL
from tests.support.verifiers import distinct_tokens, tiny_verifier


@pytest.mark.slow
def test_a_verifier_reads_each_token_of_the_tree_about_once(tmp_path):
    verifier, replicas = tiny_verifier(tmp_path / "verifier"), {}
    job = prepared(
        tmp_path / "run",
        *("problems.path=builtin:arithmetic", "problems.limit=2"),
        *("problems.min_operations=14", "problems.max_operations=14"),
        *(f"generator.model={SMALL_MODEL}", "generator.max_tokens=300", 'steps.separator="."'),
        *("strategy.name=beam", "strategy.n=8", f"verifier.model={verifier}"),
    )
    assert execute(job, lambda spec: replicas.setdefault(spec.kind, LocalReplica(spec))) is None

    run = Run(tmp_path / "run")
    tree = [(problem.text, s) for problem, samples in run.records() for s in samples if s.steps]
    distinct = distinct_tokens(verifier, [(text, sample.steps) for text, sample in tree])
    forward = replicas["verifier"]._engine.reader.forward
    depth = max(len(sample.position) for _, sample in tree)
    print(f"{depth=} {distinct=} {forward.computed_tokens=} {forward.padding_tokens=}")
    assert depth >= 10
    assert run.status().verifier_tokens == forward.computed_tokens <= 1.1 * distinct
