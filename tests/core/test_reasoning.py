import asyncio
import json
import random

import pytest

from rollout.config.grader import GraderConfig
from rollout.core.grading import GradeRequest, Output
from rollout.core.problem import Problem
from rollout.core.reasoning import (
    FAMILIES,
    Parts,
    as_own_output,
    dissect,
    in_tags,
    is_thinking,
    join_reasoning,
    split_reasoning,
)
from rollout.grading.grader import GraderEngine


def verdict(text, gold="7", problem="Why?"):
    async def main():
        grader = GraderEngine(GraderConfig())
        try:
            return await grader.run(GradeRequest(Problem("p", problem, gold), (Output(text),)))
        finally:
            await grader.close()

    return asyncio.run(main())[0].verdict


def test_any_output_is_put_together_again_exactly():
    rng = random.Random(0)
    plain = ["a", "7", " ", "\n\n", "`", " tag", "analysis", "assistantfinal"]
    for _ in range(5000):
        pieces = [*plain, *rng.choice(list(FAMILIES.values())) * 2, "</think>"]
        output = "".join(rng.choices(pieces, k=rng.randrange(8)))
        parts, markup = dissect(output, opened=rng.random() < 0.3)
        assert join_reasoning(*parts, markup) == output


@pytest.mark.parametrize("writer", FAMILIES)
def test_each_family_continues_the_text_of_each_other(writer):
    for parts in (Parts("a", "b\n\n"), Parts("a", ""), Parts(None, "b\n\n")):
        for opened in (False, True):
            text = in_tags(parts, FAMILIES[writer], opened)
            for tags in FAMILIES.values():
                for opens in (False, True):
                    own = as_own_output(text, opened, opens, "", (tags,))
                    assert split_reasoning(own, opens) == parts
                    assert is_thinking(own, opens) is (not parts.response)
            assert as_own_output(text, opened, opened, "", (FAMILIES[writer],)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("analysisPerhaps \\boxed{9}.assistantfinalThe answer is 7.", "correct"),
        ("analysisPerhaps \\boxed{7}.", "unanswered"),
        ("analysis shows that it is \\boxed{7}.", "correct"),
        ("<|begin_of_thought|>\\boxed{7}<|end_of_thought|>The answer is 9.", "wrong"),
        (" to=self<|message|>\\boxed{7} to=user<|message|>The answer is 9.", "wrong"),
        ("<|ponder|>\\boxed{7}<|say|>The answer is 9.", "special_token"),
        ("<|mind>\\boxed{7}", "special_token"),
        ("\\boxed{7}<|end|>The answer is 9.", "special_token"),
        ("<think><|odd|></think>\\boxed{7}<|im_end|>\n<|endoftext|>", "correct"),
        ("It is <|begin_of_box|>\\boxed{7}<|end_of_box|>.", "correct"),
        ("As 0<|x|<1, <|x|> and <a|b> give \\boxed{7}.", "correct"),
    ],
)
def test_a_grader_reads_only_what_is_known_to_be_the_response(text, expected):
    assert verdict(text) == expected


def test_a_response_may_quote_a_token_from_its_problem():
    assert verdict("<|pad|> has \\boxed{7}.", problem="How long is <|pad|>?") == "correct"


def test_the_spellings_in_the_hard_cases(data):
    rows = map(json.loads, (data / "grading" / "traps2.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["kind"] == "reasoning_tags_not_known"]
    assert {verdict(row["output"], row["gold"]) for row in rows} == {"correct"}


@pytest.mark.parametrize("mention", ["`</think>` ", "</think> tag ", "</think> tags, "])
def test_the_last_tag_in_a_text_may_be_only_a_mention(mention):
    response = f"I close with {mention}and say 7."
    assert split_reasoning(f"<think>Hm.</think>{response}") == Parts("Hm.", response)


def test_a_longer_word_after_the_last_tag_makes_it_no_mention():
    assert split_reasoning("<think>Hm.</think> tagsoup") == Parts("Hm.", "tagsoup")
