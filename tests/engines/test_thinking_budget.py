import math
import random
from array import array

import pytest

from rollout.config.generator import GeneratorConfig
from rollout.core.generation import Prefix
from rollout.core.reasoning import FAMILIES, THINK, split_reasoning
from rollout.engines import resolve_generator
from rollout.engines.logprobs import Logprobs
from rollout.engines.turn import Turn
from rollout.errors import UsageError
from rollout.models.chat import ChatTokenizer
from tests.support.engines import extended, numbers, request
from tests.support.local import rows, simulate
from tests.support.models import save_tokenizer

THOUGHT = "Ada has 6 ≠ 5 stamps.\n\n" * 20


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A folder whose template opens no reasoning, and whose tags take many tokens."""
    save_tokenizer(folder := tmp_path_factory.mktemp("plain"), sentencepiece=True)
    return folder


@pytest.fixture(scope="module")
def opening(tmp_path_factory):
    save_tokenizer(folder := tmp_path_factory.mktemp("opening"), sentencepiece=True, thinking=True)
    return ChatTokenizer(folder)


def written(tokenizer, text, prefix=None, **sampling):
    """The completions of a model that writes `text`, but answers "11" once it is made to."""
    prefix, completions, cut = prefix or Prefix(), [], False
    tokens = iter([*tokenizer.encode_markup(text), *tokenizer.end_ids])
    while not completions or completions[-1].finish == "pause":
        turn = Turn(request("q", 0, prefix, logprobs=0, **sampling), tokenizer, 2000)
        sampled = 0
        while True:
            if turn.generated_tokens > sampled and not cut:
                tokens, cut = iter([*tokenizer.encode_markup("11"), *tokenizer.end_ids]), True
            if turn.finish:
                break
            assert turn.allowance > 0
            turn.push(next(tokens), Logprobs(-1.0))
            sampled += 1
        completions.append(turn.completion(None))
        prefix = extended(prefix, completions[-1])
    return completions


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_closed_with_its_own_tag(plain, family, declared):
    tags = FAMILIES[family]
    if family == "cohere_text" and not declared:
        tags = FAMILIES["cohere"]  # They open alike.
    tokenizer = ChatTokenizer(plain, tags=(tags,) if declared else ())
    for budget in (1, 50):
        [completion] = written(tokenizer, tags.opening + THOUGHT, thinking_tokens=budget)
        assert completion.thinking_cut and completion.text.endswith(tags.closing + "11")
        assert completion.text.startswith(tags.opening.rstrip())
        reasoning, response = split_reasoning(completion.text, own=tokenizer.tags)
        assert THOUGHT.startswith(reasoning or "") and response == "11"


@pytest.mark.parametrize("seed", range(20))
def test_pauses_change_nothing_and_only_the_tag_is_not_sampled(opening, seed):
    rng = random.Random(seed)
    budget = rng.randint(1, 80)
    [whole] = written(opening, THOUGHT, thinking_tokens=budget)
    assert whole.thinking_cut and "\ufffd" not in whole.text
    values = array("f", whole.logprobs)
    forced = [place for place, value in enumerate(values) if math.isnan(value)]
    assert budget <= forced[0] <= budget + 2  # A character is finished first.
    tag = opening.decoder().decode(numbers(whole.token_ids)[forced[0] : forced[-1] + 1])
    assert tag in (THINK.closing, THINK.closing.lstrip())
    assert whole.generated_tokens == len(values)
    for pause in {"max_new_tokens": rng.randint(1, 9)}, {"stop": ("\n\n",)}:
        parts = written(opening, THOUGHT, thinking_tokens=budget, **pause)
        assert sum(part.thinking_cut for part in parts) == 1
        assert b"".join(part.token_ids for part in parts) == whole.token_ids
        assert b"".join(part.logprobs for part in parts) == whole.logprobs


def test_a_tag_that_the_model_has_begun_is_finished(plain):
    tags = FAMILIES["gpt_oss"]
    tokenizer = ChatTokenizer(plain, tags=(tags,))
    output = f"{tags.opening}Ada has 6.{tags.closing}11"
    thought = len(tokenizer.encode_markup(f"{tags.opening}Ada has 6."))
    for budget in range(thought, len(tokenizer.encode_markup(output))):
        assert written(tokenizer, output, thinking_tokens=budget)[0].text == output


def test_a_prefix_beyond_the_budget_is_closed_at_once(opening):
    [completion] = written(opening, THOUGHT, Prefix(THOUGHT + "So", opened=True), thinking_tokens=9)
    assert (completion.text, completion.thinking_cut) == (THINK.closing + "11", True)


def test_a_response_is_never_cut(opening, plain):
    for tokenizer, text in (
        (opening, f"So{THINK.closing}{THOUGHT}"),
        (ChatTokenizer(plain), THOUGHT),
    ):
        [completion] = written(tokenizer, text, thinking_tokens=20)
        assert (completion.text, completion.thinking_cut) == (text, False)


def test_max_tokens_holds(opening):
    [completion] = written(opening, "Ada " * 50, thinking_tokens=20, max_tokens=22)
    assert (completion.finish, completion.generated_tokens) == ("length", 22)
    assert not completion.thinking_cut


@pytest.mark.parametrize(
    "strategy",
    [
        ("strategy.name=best_of_n",),
        ("strategy.name=beam", "verifier.engine=simulated"),
        ("strategy.name=beam", "verifier.engine=simulated", "steps.reasoning=true"),
    ],
)
def test_a_run_marks_the_rows_that_were_cut_and_grades_their_answers(tmp_path, strategy):
    thinking = ("generator.simulation.thinking_tokens=300", "generator.thinking_tokens=100")
    exact = ("generator.simulation.step_error=0", "generator.max_tokens=250")
    run = simulate(tmp_path, "problems.limit=2", *thinking, *exact, *strategy)
    solutions = [row for row in rows(run) if row["kind"] == "solution"]
    assert {(row["thinking_cut"], row["correct"]) for row in solutions} == {(True, True)}
    assert {len(row["reasoning"].split()) for row in solutions} == {99}


class Unaware:
    """A user's engine."""


class Able:
    supports = ("thinking_tokens", "logprobs")


@pytest.mark.parametrize("setting", [{"thinking_tokens": 100}, {"logprobs": 0}])
def test_an_engine_that_cannot_do_it_refuses_before_the_run(setting):
    [key] = setting
    for engine in "openai", f"{__name__}:Unaware":
        with pytest.raises(UsageError, match=f"generator.{key}: .* does not support"):
            resolve_generator(GeneratorConfig("m", engine=engine, **setting))
    able = GeneratorConfig("m", engine=f"{__name__}:Able", **setting)
    assert resolve_generator(able) == able
