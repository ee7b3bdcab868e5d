import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.core.reasoning import as_own_output, is_thinking, join_reasoning, split_reasoning
from rollout.core.steps import StepRule
from rollout.errors import UsageError

texts = st.lists(st.sampled_from(["a", "bb cc", " ", "\n", "\n\n", "."]), max_size=30).map("".join)
rules = st.builds(
    StepRule,
    separator=st.sampled_from(["\n", "\n\n", ". "]),
    min_characters=st.integers(1, 8),
    max_count=st.none() | st.integers(1, 4),
)


def steps(output, opened=False, paused=False, **rule):
    return [step.text for step in StepRule(**rule).split(output, opened, paused=paused)]


@given(rules, texts)
def test_steps_cover_the_text_and_none_is_empty(rule, text):
    found = rule.split(text)
    assert all(step.text and step.text == step.text.strip() for step in found)
    assert "".join("".join(step.text for step in found).split()) == "".join(text.split())
    assert len(found) <= (rule.max_count or len(found))
    for before, step in zip([0] + [s.end for s in found], found, strict=False):
        assert text[before : step.end].strip() == step.text


@given(rules, texts, texts)
def test_a_continuation_never_changes_settled_steps(rule, start, rest):
    settled = [step.text for step in rule.split(start, paused=True)]
    if len(settled) < (rule.max_count or 99):
        whole = [step.text for step in rule.split(start + rest, settled=len(settled))]
        assert whole[: len(settled)] == settled


def test_a_trailing_separator_adds_no_step():
    assert steps("x=3.\n\n") == ["x=3."]
    assert steps("\n\na\n\n\n \n\nb\n\n") == ["a", "b"]


def test_text_after_the_last_separator_is_no_step_while_paused():
    assert steps("a\n\nb", paused=True) == ["a"]


def test_merging():
    assert steps("a\n\nb\n\nccccc\n\nd", min_characters=4) == ["a\n\nb", "ccccc", "d"]
    assert steps("a\nb\nc\nd\ne\nf", separator="\n", max_count=3) == ["a\nb", "c\nd", "e\nf"]


def test_reasoning_is_covered_only_on_request():
    output = "<think>\nhm\n\nso\n</think>\n\nyes\n\nno"
    assert steps(output) == ["yes", "no"]
    assert steps(output, reasoning=True) == ["hm", "so", "yes", "no"]
    assert steps("hm\n\nso", opened=True) == []


def test_a_typed_backslash_n_is_refused():
    with pytest.raises(UsageError, match="not a line break"):
        StepRule(separator="\\n\\n")


@pytest.mark.parametrize(
    ("output", "opened", "parts", "thinking"),
    [
        ("plain", False, (None, "plain"), False),
        ("<think>a</think>\n\nb", False, ("a", "b"), False),
        ("a</think>b", False, ("a", "b"), False),
        ("a</think>b", True, ("a", "b"), False),
        ("a \\boxed{3}", True, ("a \\boxed{3}", ""), True),
        ("<think>a \\boxed{3}", False, ("a \\boxed{3}", ""), True),
        ("<think>a</think>\n", False, ("a", ""), False),
        ("[THINK]a[/THINK]b", False, ("a", "b"), False),
    ],
)
def test_reasoning_is_told_from_the_response(output, opened, parts, thinking):
    assert split_reasoning(output, opened) == parts
    assert split_reasoning(join_reasoning(*parts)) == parts
    assert is_thinking(output, opened) is thinking


@pytest.mark.parametrize(
    ("output", "response"),
    [
        ("<think>a</think>Drop the <think> tag: 7", "Drop the <think> tag: 7"),
        ("Use `<thought>` here: 7", "Use `<thought>` here: 7"),
        ("<think>a</think>7</think>", "7"),
        ("<think>a[/THINK]7", "7"),
        ("<think>a</think>7<think>or 8", ""),
    ],
)
def test_tags_that_are_mentioned_or_stray_discard_no_answer(output, response):
    assert split_reasoning(output).response == response


@pytest.mark.parametrize(
    ("text", "opened", "prompt_opens", "template", "continued"),
    [
        ("step\n\n", False, True, "<think>", "\n</think>\n\nstep\n\n"),
        ("step\n\n", False, False, "<think>", "step\n\n"),
        ("a</think>b", True, True, "<think>", "a</think>b"),
        ("<think>\na</think>b", False, True, "<think>", "a</think>b"),
        ("<think>\na</think>b", False, False, "<think>", "<think>\na</think>b"),
        ("<think>a</think>b", False, False, "[THINK]", "[THINK]a[/THINK]b"),
        ("a</think>b", True, False, "[THINK]", "[THINK]a[/THINK]b"),
        ("a</think>b", True, False, "", "<think>\na</think>b"),
        ("[THINK]a", False, False, "", "[THINK]a"),
    ],
)
def test_a_model_continues_text_in_its_own_tags(text, opened, prompt_opens, template, continued):
    assert as_own_output(text, opened, prompt_opens, template) == continued
