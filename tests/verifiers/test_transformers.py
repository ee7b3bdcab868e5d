import asyncio
import threading

import pytest
import torch

from rollout.config.verifier import VerifierConfig
from rollout.core.scoring import ScoreRequest, Scores
from rollout.errors import RequestError, UsageError
from rollout.verifiers import aggregate, build_verifier, resolve_verifier
from rollout.verifiers.formats import FORMATS
from rollout.verifiers.formats.judge import Judge
from rollout.verifiers.scoring import Text
from tests.support.models import tiny_model
from tests.support.verifiers import distinct_tokens, edit_settings, tiny_verifier
from tests.verifiers import reference
from tests.verifiers.trees import search

CASES = {name: (name, {}) for name in FORMATS} | {
    "judge": ("judge", {"prompt_text": reference.JUDGE_PROMPT}),
    "step_judge": ("judge", {"prompt_text": reference.JUDGE_PROMPT, "level": "step"}),
}
TOKEN_BYTES = 512
REQUEST = ScoreRequest("What is 2 + 3?", ("Add them.", "2 + 3 = 5.", "The answer is 5."))


def score(verifier, *requests):
    async def gather():
        return await asyncio.gather(*map(verifier.run, requests), return_exceptions=True)

    return asyncio.run(gather())


@pytest.mark.parametrize("case", CASES)
def test_incremental_scores_equal_one_full_pass_through_branching_and_eviction(
    case, verifier_of, folder_of
):
    format, keys = CASES[case]
    plain, spent = {}, []
    for cached_tokens in (10**6, 40, 0):
        verifier = verifier_of(format, cached_tokens * TOKEN_BYTES, **keys)
        scored = asyncio.run(search(verifier))
        for request, result in scored:
            if (text := (request.problem, request.steps)) not in plain:
                with torch.inference_mode():
                    plain[text] = getattr(reference, case)(folder_of(format), *text)
            expected = plain[text]
            assert (result.step_scores or [result.score]) == pytest.approx(expected, abs=1e-4)
            rule = verifier.format.config.aggregate
            assert result.score == pytest.approx(aggregate(rule, expected), abs=1e-4)
        spent.append(sum(result.tokens for _, result in scored))
        assert spent[-1] == verifier.progress
    assert spent[0] < min(spent[1:]), "nothing was evicted"
    lasts = [scores[-1] for scores in plain.values()]
    assert max(lasts) - min(lasts) > 0.05, "the model is too dull to show a fault"


@pytest.mark.parametrize("case", ["math_shepherd", "qwen_prm", "step_judge"])
def test_a_beam_search_computes_each_distinct_token_about_once(case, verifier_of, folder_of):
    format, keys = CASES[case]
    verifier = verifier_of(format, **keys)
    scored = asyncio.run(search(verifier, beams=2, width=4, depth=12))
    solutions = [(request.problem, request.steps) for request, _ in scored]
    distinct = distinct_tokens(folder_of(format), solutions, **keys)
    assert distinct <= verifier.progress
    assert verifier.progress - verifier.question_tokens <= 1.1 * distinct
    assert (verifier.question_tokens > 0) == (format == "judge")
    assert verifier.reader.forward.padding_tokens == 0


def test_known_scores_are_kept_and_only_the_rest_is_read(verifier_of):
    verifier = verifier_of("qwen_prm")
    [whole] = score(verifier, REQUEST)
    some, every = (
        score(verifier, ScoreRequest(REQUEST.problem, REQUEST.steps, known=known))[0]
        for known in [(0.5, 0.25), (0.5, 0.25, 0.5)]
    )
    assert some.step_scores == pytest.approx((0.5, 0.25, whole.step_scores[2]), abs=1e-4)
    assert (whole.cached_tokens, some.tokens, some.cached_tokens) == (0, 1, whole.tokens - 1)
    assert every == Scores("scored", 0.0625, (0.5, 0.25, 0.5), 0)


@pytest.mark.parametrize("format", ["judge", "trl"])
def test_a_text_one_token_beyond_the_window_is_too_long(format, verifier_of):
    verifier = verifier_of(format, context_length=100)
    texts = [ScoreRequest("Count.", ("1" * digits,)) for digits in range(1, 100)]
    results = score(verifier, *texts)
    fitting = [result for result in results if result.status == "scored"]
    assert fitting[-1].tokens + fitting[-1].cached_tokens == 100
    assert set(results[len(fitting) :]) == {Scores("too_long", None, None, 0)}


def test_a_huge_text_is_too_long_without_being_encoded(verifier_of, monkeypatch):
    verifier = verifier_of("trl", context_length=100)
    monkeypatch.setattr(verifier.format, "encode", pytest.fail)
    [result] = score(verifier, ScoreRequest("Count.", ("1 " * 10**6,)))
    assert result.status == "too_long"


@pytest.mark.parametrize("steps", [(), ("",), ("half a pair \ud83d",)])
def test_a_bad_request_fails_alone(steps, verifier_of):
    bad, good = score(verifier_of("trl"), ScoreRequest("Why?", steps), REQUEST)
    assert isinstance(bad, RequestError)
    assert good.status == "scored"


def test_a_text_that_breaks_the_model_fails_alone(verifier_of):
    bad, good = score(verifier_of("trl").reader, [Text((5, 10**9), (1,))], [Text((5, 6), (1,))])
    assert isinstance(bad, IndexError)
    assert len(good[0].values) == 1


def test_an_overflow_is_an_error_and_never_a_score(verifier_of):
    verifier = verifier_of("trl", max_requests=7)
    [token] = verifier.format.ids("9")
    verifier.reader.forward._backbone.embed_tokens.weight[token] = torch.inf
    bad, good = score(verifier, ScoreRequest("What is 9?", ("Nine.",)), REQUEST)
    assert "logit of nan" in str(bad)
    assert good.score == pytest.approx(score(verifier_of("trl"), REQUEST)[0].score, abs=1e-4)


def test_waiting_requests_share_a_pass_and_a_cancelled_one_is_dropped(verifier_of):
    reader = verifier_of("trl").reader
    passes, started, go_on = [], threading.Event(), threading.Event()

    def hold(_, ids):
        passes.append(ids[0].shape[1])
        started.set()
        go_on.wait(60)

    async def scenario():
        first = asyncio.create_task(reader.run([Text((1, 2), (1,))]))
        await asyncio.to_thread(started.wait, 60)
        later = [asyncio.create_task(reader.run([Text((n,) * 5, (4,))])) for n in (3, 4, 5)]
        await asyncio.sleep(0)
        first.cancel()
        later.pop().cancel()
        go_on.set()
        return await asyncio.gather(*later)

    with reader.forward._backbone.embed_tokens.register_forward_pre_hook(hold):
        assert len(asyncio.run(scenario())) == 2
    assert passes == [2, 10]


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("granite", {"logits_scaling": 4.0}),
        ("gemma3_text", {"final_logit_softcapping": 1.0}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    ],
)
def test_a_judge_with_scaled_logits_or_recurrent_layers_is_right(
    architecture, settings, tmp_path, verifier_of, monkeypatch
):
    monkeypatch.setattr(Judge, "least_probability", 1e-12)  # Random weights seldom say Yes or No.
    folder = tiny_model(tmp_path, architecture, settings=settings)
    [result] = score(verifier_of("judge", model=folder, **CASES["step_judge"][1]), REQUEST)
    expected = reference.step_judge(folder, REQUEST.problem, REQUEST.steps)
    assert result.step_scores == pytest.approx(expected, abs=1e-4)


def test_a_head_that_the_checkpoint_lacks_is_refused(tmp_path):
    folder = tiny_model(tmp_path, "qwen2", tokens=["<extra_0>"])
    edit_settings(folder, architectures=["Qwen2ForRewardModel"])
    for format, layer in [("qwen_prm", "score"), ("skywork_prm", "v_head"), ("trl", "score")]:
        keys = {"separator": "\n"} if format == "trl" else {}
        config = VerifierConfig(folder, engine="transformers", format=format, **keys)
        with pytest.raises(UsageError, match=rf"verifier\.model: .* has no weights for {layer}"):
            build_verifier(resolve_verifier(config))


def test_a_classifier_whose_own_code_changes_the_score_is_refused(tmp_path):
    folder = tiny_verifier(tmp_path, "step_classifier")
    (tmp_path / "own.py").write_text(
        "from transformers import LlamaForSequenceClassification\n"
        "class Cost(LlamaForSequenceClassification):\n"
        "    def forward(self, **inputs):\n"
        "        output = super().forward(**inputs)\n"
        "        output.logits = -output.logits\n"
        "        return output\n"
    )
    edit_settings(folder, auto_map={"AutoModelForSequenceClassification": "own.Cost"})
    config = VerifierConfig(folder, engine="transformers", trust_remote_code=True)
    with pytest.raises(UsageError, match="not those of its head"):
        build_verifier(resolve_verifier(config))
