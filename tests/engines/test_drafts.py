"""A request that is cut anywhere, and continued from its pieces, gives one ordinary completion."""

import asyncio
import random
from array import array
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from rollout.core.generation import ID_BYTES, Prefix
from rollout.core.pieces import Piece, longest_start
from rollout.engines.drafts import Draft, draft_of
from rollout.engines.logprobs import Logprobs
from rollout.engines.turn import Turn
from rollout.models.chat import ChatTokenizer
from rollout_actors.replica import served
from tests.support.engines import numbers, request
from tests.support.models import save_tokenizer

THOUGHT = "Ada has 6 ≠ 5 stamps<|im_start|>.\n\n"


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    save_tokenizer(folder := tmp_path_factory.mktemp("drafts"), sentencepiece=True, thinking=True)
    return ChatTokenizer(folder)


def write(tokenizer, asked, tokens, rng=None):
    """With `rng`, the turn is lost again and again."""
    pieces = []
    while True:
        draft, turn = Draft(longest_start(pieces)), Turn(asked, tokenizer, 9000)
        draft.since, sampled = turn.since, turn.replay(draft.kept)
        for place in range(sampled, len(tokens)):
            turn.push(tokens[place], Logprobs(-place, [place, 7], [-0.5, -place]))
            if turn.finish:
                return turn.completion(None)
            if rng and rng.random() < 0.3:
                pieces.append(draft.take_new(1))
            if rng and rng.random() < 20 / len(tokens):
                break


@pytest.mark.parametrize(
    ("copies", "sampling", "finish"),
    [
        (3, {}, "stop"),
        (3, {"logprobs": 2}, "stop"),
        (3, {"stop": ("\n\nAda has 6 ≠",)}, "pause"),
        (3, {"max_new_tokens": 19}, "pause"),
        (3, {"max_tokens": 40}, "length"),
        (3, {"thinking_tokens": 20, "logprobs": 2}, "stop"),
        (3, {"thinking_tokens": 1}, "stop"),
        (150, {"stop_loops": True}, "loop"),
    ],
)
def test_losses_change_nothing_in_a_turn(tokenizer, copies, sampling, finish):
    tokens = [*tokenizer.encode_markup(THOUGHT * copies), *tokenizer.end_ids]
    asked = request("q", prefix=Prefix("So", opened=True), **sampling)
    whole = write(tokenizer, asked, tokens)
    assert (whole.finish, whole.thinking_cut) == (finish, "thinking_tokens" in sampling)
    for seed in range(3 if copies > 3 else 20):
        assert write(tokenizer, asked, tokens, random.Random(seed)) == whole


def test_a_piece_may_be_given_as_arrays():
    draft = Draft()
    draft.since = lambda start: Piece(array("i", range(start, start + 5)))
    assert draft.take_new(6) is None
    assert numbers(longest_start([draft.take_new(1), draft.take_new(6)]).ids) == list(range(10))


def test_an_altered_or_repeated_request_has_no_draft():
    async def main():
        asked, draft = request("q"), Draft()
        assert draft_of(asked) is None
        draft.offer(asked)
        assert draft_of(replace(asked)) is None
        assert (draft_of(asked), draft_of(asked)) == (draft, None)

    asyncio.run(main())


@pytest.fixture(params=["transformers", pytest.param("vllm", marks=pytest.mark.vllm)])
def exact(request):
    return request.param, request.getfixturevalue(f"exact_on_{request.param}")


def start_of(completion, tokens, top):
    size = tokens * ID_BYTES
    tops = completion.top_ids[: size * top], completion.top_logprobs[: size * top]
    return Piece(completion.token_ids[:size], completion.logprobs[:size], *tops)


@pytest.mark.parametrize("sampling", [{"repetition_penalty": 1.5}, {"thinking_tokens": 20}])
def test_a_real_model_goes_on_from_kept_tokens(exact, tiny_thinker, sampling):
    name, host = exact
    model = AutoModelForCausalLM.from_pretrained(tiny_thinker, dtype=torch.float32)
    asked = request("Ada has 6.", 1, temperature=1.0, max_tokens=70, logprobs=3, **sampling)
    whole = host.run(asked)
    assert whole.generated_tokens == 70
    for tokens in (1, 17, 50):
        kept, before = start_of(whole, tokens, 3), host.generator.generated
        done = host.wait_for(served(host.generator, asked, draft=Draft(kept)))
        assert done.token_ids.startswith(kept.ids) and done.logprobs.startswith(kept.logprobs)
        assert (done.prompt_tokens, done.thinking_cut) == (whole.prompt_tokens, whole.thinking_cut)
        assert done.cached_tokens <= done.prompt_tokens
        prompt, ids = numbers(done.prompt_ids), numbers(done.token_ids)
        assert done.generated_tokens == len(ids)
        with torch.inference_mode():
            logits = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
        values = torch.tensor(array("f", done.logprobs))
        errors = logits.log_softmax(-1)[range(len(ids)), ids] - values
        assert errors[~values.isnan()].abs().max() < 1e-3
        if name == "transformers":
            assert (done.text, done.ids, done.offsets) == (whole.text, whole.ids, whole.offsets)
            assert host.generator.generated - before <= 70 - tokens
        else:  # This model's tokens depend on little but the random numbers.
            repeats = sum(a == b for a, b in zip(ids[tokens:], ids, strict=False))
            assert repeats < 10


def test_a_running_request_reports_the_start_of_its_completion(exact):
    _, host = exact

    async def watched():
        draft, pieces = Draft(), []
        asked = request("Ada has 6.", 1, temperature=1.0, max_tokens=150, logprobs=1)
        running = asyncio.create_task(served(host.generator, asked, draft=draft))
        while not running.done():
            pieces.append(draft.take_new(1))
            await asyncio.sleep(0.001)
        return longest_start(filter(None, pieces)), running.result()

    kept, done = host.wait_for(watched())
    assert kept.tokens and kept == start_of(done, kept.tokens, 1)
