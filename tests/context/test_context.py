from dataclasses import replace

import pytest

from rollout.core.generation import Completion
from rollout.core.messages import Message
from rollout.core.outcome import Failure
from tests.support.scripted import PROBLEM, boxed, cut_off, solve

ONE_STEP = ("strategy.name=beam", "strategy.n=1", "strategy.width=1")


async def peeks(ctx, cfg):
    samples = await ctx.sample(1)
    await ctx.grade(samples)
    return samples


async def forgets_to_return(ctx, cfg):
    await ctx.sample(1)


def test_a_strategy_that_did_not_declare_the_gold_cannot_grade():
    result = solve("strategy.name=tests.context.test_context:peeks", says={"0": boxed(7)}).result
    assert isinstance(result, Failure)
    assert "Needs(gold=True)" in result.message


def test_a_strategy_must_return_its_candidates():
    result = solve(
        "strategy.name=tests.context.test_context:forgets_to_return", says={"0": "x"}
    ).result
    assert "must return the list" in result.message


def test_latex_and_template_syntax_arrive_unchanged(tmp_path):
    text = "Let ${n}$ be odd, ${n \\choose 2}$ and {{ problem }} {% raw %} {#x"
    (tmp_path / "p.txt").write_bytes(b"\xef\xbb\xbf\\frac{{a}}{2} ${n}$\r\n{{ problem }}\r\n")
    asked = solve(
        "strategy.n=1",
        f"prompts.solve={tmp_path / 'p.txt'}",
        says={"0": "x"},
        problem=replace(PROBLEM, text=text),
    ).requests["0"]
    assert asked.messages == (Message("user", "\\frac{{a}}{2} ${n}$\n" + text),)


def test_a_conversation_from_the_file_is_sent_as_it_is():
    messages = (Message("system", "Be brief."), Message("user", "What is it?"))
    problem = replace(PROBLEM, messages=messages)
    assert (
        solve("strategy.n=1", says={"0": "x"}, problem=problem).requests["0"].messages == messages
    )


def test_reasoning_that_was_never_closed_is_unanswered():
    says = {
        "0": Completion(f"so {boxed(7)}", "stop", 1, 1, opened=True),
        "1": f"<think>so {boxed(7)}",
        "2": cut_off(f"so {boxed(7)}", opened=True),
        "3": Completion(f"{boxed(9)}?</think>{boxed(7)}", "stop", 1, 1, opened=True),
    }
    outcome = solve("strategy.n=4", says=says)
    assert [row.verdict for row in outcome.rows.values()] == ["unanswered"] * 3 + ["correct"]
    assert (outcome.rows["3"].reasoning, outcome.rows["3"].text) == (f"{boxed(9)}?", boxed(7))
    assert outcome.selected == ["3"]


def test_votes_group_equivalent_answers():
    says = dict(zip("01234", map(boxed, ["3", "1/2", "3", "0.5", "\\frac{2}{4}"]), strict=True))
    outcome = solve("strategy.n=5", says=says)
    assert [row.answer_group for row in outcome.rows.values()] == [0, 1, 0, 1, 1]
    assert outcome.selected == ["1"]


def test_a_stop_string_ends_the_solution_and_is_left_out():
    says = {"0": f"It is {boxed(7)}.\n\nQ:"}
    [row] = solve("strategy.n=1", 'generator.stop=["\\n\\nQ:"]', says=says).rows.values()
    assert (row.text, row.finish_reason, row.correct) == (f"It is {boxed(7)}.", "stop", True)


def test_a_stop_string_that_spans_two_steps_ends_a_search():
    says = {"0/0": f"{boxed(7)}\n\n", "0.0/0": "Q: next?\n\n"}
    outcome = solve(*ONE_STEP, 'generator.stop=["\\n\\nQ:"]', says=says, scores={boxed(7): 0.5})
    assert (outcome.rows["0.0"].text, outcome.selected) == (boxed(7), ["0.0"])


def test_a_step_runs_through_the_reasoning_and_is_never_empty():
    says = {
        "0/0": "<think>a\n\n",
        "0/1": "b\n\nc</think>",
        "0/2": "\n\n",
        "0/3": "one\n\n",
        "0.0/0": boxed(7),
    }
    outcome = solve(*ONE_STEP, says=says, scores={"one": 0.5, boxed(7): 0.6})
    assert outcome.requests["0/1"].sampling.stop == ("</think>",)
    assert (outcome.rows["0"].steps, outcome.rows["0"].reasoning) == (("one",), "a\n\nb\n\nc")
    assert outcome.rows["0"].prompt_tokens == 40
    assert outcome.requests["0.0/0"].prefix.text == "<think>a\n\nb\n\nc</think>\n\none\n\n"


def test_a_pause_in_the_reasoning_has_the_key_that_format_1_gave_it():
    says = {"0/0": "<think>a\n\n", "0/1": "b</think>", "0/2": "\n\n", "0/3": "one\n\n"}
    says["0.0/0"], scores = boxed(7), {"one": 0.5, boxed(7): 0.6}
    outcome = solve(*ONE_STEP, "generator.stop_loops=false", says=says, scores=scores)
    assert outcome.rows["0"].request_key == "f4a376f395f4a575617f195ff4e21b4c"


def test_endless_blank_lines_end_the_stepping():
    says = {f"0/{turn}": "\n\n" for turn in range(8)} | {"0/8": cut_off("\n\n\n\n")}
    outcome = solve(*ONE_STEP, says=says, scores={"": 0})
    assert outcome.requests["0/8"].sampling.stop == ()
    assert (outcome.rows["0"].score_status, outcome.scored) == ("empty", [])


def test_search_continues_from_ids():
    says = {"0/0": Completion("one\n\n", "pause", 1, 1, ids=b"abcd"), "0.0/0": boxed(7)}
    prefix = solve(*ONE_STEP, says=says, scores={"one": 1, boxed(7): 1}).requests["0.0/0"].prefix
    assert (prefix.ids, prefix.covered) == (b"abcd", len("one\n\n"))


def test_equal_samples_are_scored_once_and_too_long_ones_are_recorded():
    says = {"0": boxed(1), "1": boxed(2), "2": boxed(2)}
    outcome = solve("strategy.n=3", says=says, scores={boxed(1): None, boxed(2): 0.1})
    assert len(outcome.scored) == 2
    assert [
        (row.score_status, row.score, row.verifier_tokens) for row in outcome.rows.values()
    ] == [
        ("too_long", None, 0),
        ("scored", 0.1, 1),
        ("scored", 0.1, 0),
    ]


async def returns_the_root(ctx: "Unimported", cfg: "StrategyConfig"):  # noqa: F821
    return [ctx.root]


async def spoils_a_field(ctx, cfg):
    [sample] = await ctx.sample(1)
    sample.notes += (3,)
    return [sample]


@pytest.mark.parametrize("name", ["returns_the_root", "spoils_a_field"])
def test_a_row_that_could_not_be_stored_fails_its_problem(name):
    result = solve(f"strategy.name=tests.context.test_context:{name}", says={"0": "x"}).result
    assert isinstance(result, Failure)
