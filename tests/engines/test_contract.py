"""What every generator promises."""

import asyncio
import math
import time
from array import array
from concurrent.futures import CancelledError

import pytest
import torch
from transformers import AutoModelForCausalLM

from rollout.core.generation import Prefix
from rollout.engines.simulated_tokens import END_ID, logprobs_of
from rollout.errors import ContextOverflow
from rollout.problems import arithmetic
from rollout.serving import Usage
from tests.support.engines import extended, numbers, request
from tests.support.models import small_tokenizer

PROBLEM = next(arithmetic.generate(0, 8, 8)).text + " Solve it step by step."
VLLM = pytest.param("vllm", marks=pytest.mark.vllm)
OFFICIAL = pytest.param("official", marks=pytest.mark.official)
ENDPOINT = pytest.param("endpoint", marks=pytest.mark.vllm)


@pytest.fixture(params=["simulated", "transformers", VLLM, OFFICIAL, ENDPOINT])
def engine(request):
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture(params=["transformers", VLLM, OFFICIAL])
def local(request):
    """An engine that returns ids."""
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture(params=["simulated", "transformers", VLLM, OFFICIAL])
def counting(request):
    """An engine that knows what an unfinished request has generated."""
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture(params=["transformers", VLLM])
def exact(request):
    """An engine that runs `tiny_thinker` in float32."""
    return request.getfixturevalue(f"exact_on_{request.param}")


@pytest.fixture(params=["transformers", VLLM])
def real(request):
    """An engine that runs a trained model."""
    return request.getfixturevalue(f"on_{request.param}")


@pytest.fixture
def block(request):
    """The tokens in a block of the cache: vLLM's default on a GPU, and ours on a CPU."""
    return 64 if request.node.get_closest_marker("official") else 32


@pytest.fixture(scope="module")
def tokenizer():
    return small_tokenizer()


def test_a_model_that_ends_its_turn_stops_and_the_end_token_counts(engine):
    question = "Answer in one word: what is the capital of France?"
    whole = engine.run(request(question))
    assert whole.finish == "stop" and whole.text and "<|im_end|>" not in whole.text
    exact = engine.run(request(question, max_tokens=whole.generated_tokens))
    cut = engine.run(request(question, max_tokens=whole.generated_tokens - 1))
    assert (exact.finish, exact.text) == ("stop", whole.text)
    assert (cut.finish, cut.text) == ("length", whole.text)


@pytest.mark.parametrize(
    ("limits", "finish"),
    [
        ({"max_tokens": 4}, "length"),
        ({"max_new_tokens": 4}, "pause"),
        ({"max_tokens": 4, "max_new_tokens": 4}, "length"),
        ({"max_tokens": 5, "max_new_tokens": 4}, "pause"),
    ],
)
def test_limits(engine, limits, finish):
    completion = engine.run(request(PROBLEM, **limits))
    assert (completion.finish, completion.generated_tokens) == (finish, 4)


def test_a_stop_string_pauses_and_is_kept_and_length_wins_over_it(engine):
    free = engine.run(request(PROBLEM, max_tokens=12)).text
    stop = " ".join(free.split(" ")[2:4])
    paused = engine.run(request(PROBLEM, stop=("never written", stop), max_tokens=12))
    assert paused.finish == "pause"
    assert paused.text.rstrip() == free[: free.index(stop) + len(stop)]
    cut = engine.run(request(PROBLEM, stop=(stop,), max_tokens=paused.generated_tokens))
    assert (cut.finish, cut.text) == ("length", paused.text)


def test_a_stop_string_in_the_prefix_does_not_count(engine):
    completion = engine.run(request(PROBLEM, prefix=Prefix("So "), stop=("So ",), max_new_tokens=3))
    assert completion.generated_tokens == 3


def test_continuing_gives_the_same_text_and_max_tokens_covers_the_prefix(engine):
    first = engine.run(request(PROBLEM, max_new_tokens=6))
    whole = engine.run(request(PROBLEM, max_tokens=6 + 1))
    for prefix in extended(Prefix(), first), Prefix(first.text):
        rest = engine.run(request(PROBLEM, prefix=prefix, max_tokens=6 + 1))
        assert (rest.finish, rest.generated_tokens) == ("length", 1)
        assert rest.prompt_tokens == first.prompt_tokens + 6
        if first.ids:  # The simulated engine's wording depends on the prefix.
            assert first.text + rest.text == whole.text


def test_a_seed_repeats_and_seeds_differ(engine):
    def sample(seed):
        return request(PROBLEM, seed, temperature=1.0, max_tokens=20)

    assert engine.run(sample(2**62 + 5)).text == engine.run(sample(2**62 + 5)).text
    assert len({each.text for each in engine.run_all(map(sample, range(8)))}) >= 6


@pytest.mark.parametrize("words", [600, 2_000_000])
def test_a_prompt_beyond_the_context_fails_alone(engine, words):
    neighbour = engine.start(request(PROBLEM, max_tokens=4))
    with pytest.raises(ContextOverflow, match="512"):
        engine.run(request("word " * words))
    assert neighbour.result(60).generated_tokens == 4


def test_the_context_cuts_an_output_and_a_full_prefix_is_no_error(engine):
    def after(words):
        return engine.run(request(PROBLEM, prefix=Prefix(" ".join(["a"] * words))))

    full = after(600)
    assert (full.text, full.finish, full.generated_tokens) == ("", "length", 0)
    last = after(511 - (full.prompt_tokens - 600))
    assert (last.prompt_tokens, last.generated_tokens) == (511, 1)


def test_generated_counts_no_prompt_tokens(engine):
    before = engine.generator.generated
    completion = engine.run(request(PROBLEM, max_tokens=4))
    assert engine.generator.generated - before == completion.generated_tokens


def test_cancelling_abandons_one_request(engine):
    before = engine.generator.progress
    doomed = engine.start(request(PROBLEM, temperature=2.0))
    while engine.generator.progress == before and not doomed.done():
        time.sleep(0.005)
    assert doomed.cancel(), "progress must move before the request ends"
    with pytest.raises(CancelledError):
        doomed.result()
    assert engine.run(request(PROBLEM, max_tokens=4)).generated_tokens == 4
    time.sleep(0.1)
    settled = engine.generator.progress
    time.sleep(0.5)
    assert engine.generator.progress == settled


@pytest.mark.parametrize("begun", [True, False])
def test_a_cancelled_request_says_what_it_had_generated(counting, begun):
    generator = counting.generator
    before = generator.generated

    async def cancel():
        doomed = asyncio.create_task(generator.run(request(PROBLEM, temperature=2.0)))
        await asyncio.sleep(0)
        while begun and generator.generated < before + 3 and not doomed.done():
            await asyncio.sleep(0.005)
        doomed.cancel()
        with pytest.raises(asyncio.CancelledError) as raised:
            await doomed
        await asyncio.sleep(0.3)
        return Usage.carried_by(raised.value)

    usage = counting.wait_for(cancel())
    assert usage.generated_tokens == generator.generated - before
    assert not begun or (usage.generated_tokens >= 3 and usage.prompt_tokens > 10)


def test_the_prompt_is_the_templates_with_one_bos(local, tokenizer):
    conversation = [{"role": "user", "content": PROBLEM}]
    expected = tokenizer.apply_chat_template(conversation, add_generation_prompt=True).input_ids
    assert local.run(request(PROBLEM, max_tokens=1)).prompt_tokens == len(expected)


def test_ids_and_offsets_cover_the_uncovered_prefix_and_the_text(local, tokenizer):
    first = local.run(request(PROBLEM, max_new_tokens=3))
    rest = " 3 ≠ 4.\n\n"
    prefix = Prefix(first.text + rest, first.ids, len(first.text))
    completion = local.run(request(PROBLEM, prefix=prefix, max_new_tokens=5))
    ids, text = numbers(completion.ids), rest + completion.text
    assert tokenizer.decode(ids) == text
    assert [text[:offset] for offset in numbers(completion.offsets)] == [
        tokenizer.decode(ids[: count + 1]).rstrip("\ufffd") for count in range(len(ids))
    ]


def test_more_stop_strings_than_vllm_takes_all_count(local):
    free = local.run(request(PROBLEM, max_tokens=12)).text
    stop, others = " ".join(free.split(" ")[2:4]), [f"never {n}" for n in range(5)]
    alone = local.run(request(PROBLEM, stop=(stop,), max_tokens=12))
    for stops in ((stop, *others), (*others, stop)):
        paused = local.run(request(PROBLEM, stop=stops, max_tokens=12))
        assert (paused.finish, paused.text) == ("pause", alone.text)
    long = local.run(request(PROBLEM, stop=tuple(others), max_tokens=70))
    assert (long.finish, long.generated_tokens) == ("length", 70)


def test_a_stop_string_inside_a_token_keeps_the_token_whole(local, tokenizer):
    ids = numbers(local.run(request(PROBLEM, max_tokens=12)).ids)
    place, word = max(enumerate(tokenizer.decode([i]) for i in ids[:-1]), key=lambda p: len(p[1]))
    paused = local.run(request(PROBLEM, stop=(word[:-1],), max_tokens=12))
    assert numbers(paused.ids) == ids[: place + 1] and paused.text.endswith(word)


@pytest.mark.parametrize("only_best", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1.0}])
def test_each_filter_reaches_the_sampler(local, only_best):
    def text(**sampling):  # Each token has a clear favourite: filters break a tie differently.
        return local.run(request("What is the capital of France?", max_tokens=4, **sampling)).text

    assert text(temperature=2.0, **only_best) == text() != text(temperature=2.0)


def test_an_earlier_output_is_not_read_again(local, block):
    first = local.run(request(PROBLEM, 7, temperature=1.0, max_new_tokens=block + 8))
    rest = local.run(request(PROBLEM, prefix=extended(Prefix(), first), max_new_tokens=1))
    assert rest.cached_tokens >= rest.prompt_tokens - block - 1 > first.prompt_tokens


def test_token_data_is_absent_unless_it_is_asked_for(engine):
    done = engine.run(request(PROBLEM, max_tokens=4))
    assert not (done.prompt_ids or done.token_ids or done.logprobs or done.top_ids)


def in_parts(engine, seed, prefix, **sampling):
    """One text, with its pauses: its prompt's ids, and its completions."""
    parts = []
    while not parts or parts[-1].finish == "pause":
        parts.append(
            engine.run(request("Ada has 6 stamps.", seed + len(parts), prefix, **sampling))
        )
        prefix = extended(prefix, parts[-1])
    return numbers(parts[0].prompt_ids), parts


def joined(parts, field, kind):
    return list(array(kind, b"".join(getattr(part, field) for part in parts)))


@pytest.mark.parametrize(
    ("start", "sampling"),
    [
        ("", {"logprobs": 0}),
        ("", {"logprobs": 30, "temperature": 1.5, "repetition_penalty": 1.5, "top_k": 50}),
        ("Then Ada", {"logprobs": 3, "temperature": 0.5, "top_p": 0.5, "max_new_tokens": 7}),
        ("", {"logprobs": 3, "temperature": 1.0, "thinking_tokens": 40}),
        ("", {"logprobs": 3, "temperature": 1.0, "thinking_tokens": 40, "max_new_tokens": 10}),
    ],
)
def test_logprobs_are_those_of_one_plain_pass(exact, tiny_thinker, start, sampling):
    model = AutoModelForCausalLM.from_pretrained(tiny_thinker, dtype=torch.float32)
    neighbour = exact.start(request("x", temperature=1.0, max_tokens=80, logprobs=1))
    texts = [
        in_parts(exact, seed, Prefix(start, opened=True), max_tokens=80, **sampling)
        for seed in (0, 100, 200)
    ]
    top = sampling["logprobs"]
    for prompt, parts in texts:
        ids, values = joined(parts, "token_ids", "i"), torch.tensor(joined(parts, "logprobs", "f"))
        assert len(prompt + ids) == parts[-1].prompt_tokens + parts[-1].generated_tokens
        with torch.inference_mode():
            logits = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
        plain, sampled = logits.log_softmax(-1), ~values.isnan()
        assert sampled.all() == (not start and not any(part.thinking_cut for part in parts))
        assert (plain[range(len(ids)), ids] - values)[sampled].abs().max() < 1e-3
        if top:
            top_ids = torch.tensor(joined(parts, "top_ids", "i")).view(-1, top)
            tops = torch.tensor(joined(parts, "top_logprobs", "f")).view(-1, top)[sampled]
            assert (plain[sampled].topk(top).values - tops).abs().max() < 1e-3
            assert (plain[sampled].gather(1, top_ids[sampled]) - tops).abs().max() < 1e-3
            assert (top_ids[~sampled] == -1).all()
    cut = [
        "".join(p.text for p in parts) for _, parts in texts if any(p.thinking_cut for p in parts)
    ]
    assert bool(cut) == ("thinking_tokens" in sampling)
    assert all("\n</think>\n\n" in text for text in cut)
    assert len(neighbour.result(60).top_ids) == len(neighbour.result().token_ids)


def test_the_end_token_has_a_logprob(real, tokenizer):
    done = real.run(request("Answer in one word: what is the capital of France?", logprobs=1))
    assert numbers(done.token_ids) == [*numbers(done.ids), tokenizer.eos_token_id]
    assert len(done.logprobs) == len(done.token_ids) and array("f", done.logprobs)[-1] < 0


def test_simulated_logprobs_line_up_across_pauses(on_simulated):
    prompt, parts = in_parts(on_simulated, 0, Prefix("So "), logprobs=2, max_new_tokens=9)
    ids, values = joined(parts, "token_ids", "i"), joined(parts, "logprobs", "f")
    expected = [logprobs_of(token, place, 2).sampled for place, token in enumerate(prompt + ids)]
    assert math.isnan(values[0]) and values[1:] == pytest.approx(expected[len(prompt) + 1 :])
    assert ids[-1] == END_ID and len(joined(parts, "top_ids", "i")) == 2 * len(ids)


def test_a_real_loop_is_ended_and_the_engine_stops(real):
    prefix = Prefix(" responsibilities characteristics" * 120)
    before = real.generator.generated
    done = real.run(request("Go on.", prefix=prefix, stop_loops=True))
    assert done.finish == "loop" and 4000 <= len(prefix.text + done.text) < 4300
    assert real.generator.generated - before < 150 < 512 - done.prompt_tokens
