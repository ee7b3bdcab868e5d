"""A judge that would write neither Yes nor No gives no score."""

import asyncio
import statistics

import pytest
import torch

from rollout.config.verifier import VerifierConfig
from rollout.core.sample import Sample
from rollout.core.scoring import ScoreRequest
from rollout.errors import UsageError
from rollout.store.run import Run
from rollout.strategies.policy import predicted_pass_rate
from rollout.verifiers import build_verifier, resolve_verifier
from rollout.verifiers.formats.judge import Judge
from rollout.verifiers.scoring import ModelVerifier
from tests.support.local import SIMULATED, execute, prepared, simulate
from tests.support.models import tiny_model
from tests.support.verifiers import CAUSAL
from tests.verifiers import reference

ENGINES = ["transformers", pytest.param("vllm", marks=pytest.mark.vllm)]
PROBLEM = "Count."
SOLUTIONS = [(f"Take {a}.", f"Add {b}.") for a in range(4) for b in range(4)]


@pytest.fixture(scope="module")
def babbler(tmp_path_factory):
    """Random weights give Yes and No about 0.0002 of the probability."""
    return tiny_model(tmp_path_factory.mktemp("model"), settings={"max_position_embeddings": 2048})


def judged(folder, engine, solutions, **keys):
    async def in_turn(verifier):
        try:
            return [await verifier.run(ScoreRequest(PROBLEM, steps)) for steps in solutions]
        finally:
            await verifier.close()

    keys |= {"engine": engine, "dtype": "float32", "prompt_text": reference.JUDGE_PROMPT}
    return asyncio.run(in_turn(build_verifier(resolve_verifier(VerifierConfig(folder, **keys)))))


@pytest.mark.parametrize("engine", ENGINES)
def test_one_step_without_a_verdict_leaves_its_solution_unscored(
    babbler, engine, monkeypatch, caplog
):
    with torch.inference_mode():
        least = {
            steps: min(sum(reference.yes_and_no(babbler, PROBLEM, steps[:end])) for end in (1, 2))
            for steps in SOLUTIONS
        }
    limit = statistics.fmean(sorted(set(least.values()))[-3:-1])
    monkeypatch.setattr(Judge, "least_probability", limit)
    solutions = sorted(SOLUTIONS, key=least.get, reverse=True)
    results = judged(babbler, engine, solutions, level="step")
    for steps, result in zip(solutions, results, strict=True):
        if least[steps] > limit:
            expected = reference.step_judge(babbler, PROBLEM, steps)
            assert result.step_scores == pytest.approx(expected, abs=1e-3)
        else:
            assert (result.status, result.score, result.step_scores) == ("no_verdict", None, None)
            assert result.tokens > 0
    first, tenth = (record.getMessage() for record in caplog.records if record.name == "rollout")
    assert "(1 on this replica)" in first and "(10 on this replica)" in tenth


@pytest.mark.parametrize("engine", ENGINES)
def test_a_judge_that_never_answers_says_what_it_would_write(babbler, engine):
    tokenizer, model, _ = reference.load(babbler, CAUSAL)
    asked = "Problem: What is 1 + 1?\nSolution: 1 + 1 = 2.\n\nThe answer is 2.\n"
    turn = ("user", asked + "Is it right, with ${n}$?")
    logits = model(reference.chat(tokenizer, turn, add_generation_prompt=True)).logits
    with pytest.raises(UsageError) as caught:
        judged(babbler, engine, SOLUTIONS[:1])
    assert f"would begin with {tokenizer.decode(logits[0, -1].argmax())!r}," in str(caught.value)


def test_a_run_whose_judge_never_answers_stops_and_stores_no_row(babbler, tmp_path):
    judge = (f"verifier.model={babbler}", "verifier.engine=transformers")
    cause = execute(prepared(tmp_path, *SIMULATED, *judge, "strategy.n=2", "problems.limit=3"))
    assert cause.startswith("the verifier gives no verdict") and "verifier.prompt" in cause
    assert not list(tmp_path.rglob("*.parquet")) and Run(tmp_path).failures() == []


@pytest.mark.parametrize("strategy", ["best_of_n", "beam", "lookahead"])
def test_a_missing_score_is_stored_as_null_and_counted(babbler, tmp_path, monkeypatch, strategy):
    async def carry_on(*_):
        pass

    monkeypatch.setattr(ModelVerifier, "_explain", carry_on)
    judge = (f"verifier.model={babbler}", "verifier.engine=transformers", "verifier.level=step")
    depth = ["strategy.depth=2"] * (strategy != "best_of_n")
    search = (f"strategy.name={strategy}", "strategy.n=4", *depth)
    run = simulate(tmp_path, *judge, *search, "problems.limit=2")
    rows = run.table().to_pylist()
    assert {row["score_status"] for row in rows} == {"no_verdict"}
    assert {row[name] for row in rows for name in ("score", "step_scores", "rank_score")} == {None}
    assert sum(row["verifier_tokens"] for row in rows) > 0
    assert run.status().unscored_rate == 1


def test_a_missing_score_does_not_make_a_problem_look_hard():
    scored, unscored = Sample((0,), answer_group=0, score=0.8), Sample((1,), answer_group=0)
    assert predicted_pass_rate([scored, unscored], scored=True) == 0.8
    assert predicted_pass_rate([scored, unscored, Sample((2,), score=0.9)], scored=True) == 0.4
