import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.grading.code.extraction import as_whole_program, example_line, find_programs

PROGRAM = "def add(a, b):\n    return a + b"
PROSE = ["Here is how it works.", "Call `add(1, 2)` to try it:", "1. It returns (a + b).", ""]
ASIDES = ["print(add(1, 2))", ">>> add(1, 2)\n3", "3", "assert add(1, 1) == 2", "x = input()"]
ASIDES += ["add = add(1, 2)\nprint(add)"]
AROUND = st.lists(
    st.sampled_from(PROSE)
    | st.builds("```{}\n{}\n```".format, st.sampled_from(["", "python"]), st.sampled_from(ASIDES))
)
PIECES = [PROGRAM, "```", "```python", "~~~", "\n", "    ", "return", "(", "\0", "\ud800", "'\\d'"]


@given(AROUND, AROUND)
def test_no_prose_or_example_around_a_program_changes_what_is_found(before, after):
    response = "\n".join([*before, f"```python\n{PROGRAM}\n```", *after])
    assert find_programs(response, True, {"add"}) == [PROGRAM]


@given(st.lists(st.sampled_from(PIECES)).map("".join), st.booleans())
def test_any_text_gives_some_code_or_none(response, finished):
    for program in find_programs(response, finished, {"add"}):
        assert program.strip()
        whole = as_whole_program(program, 'def add(a, b):\n    """Add."""', {"add"})
        assert (example_line(whole, {"add"}) or 0) <= whole.count("\n") + 1


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("line", ["# ```\n    # ```", "a.strip(\"'''\")", '"""\n```\n```\n"""'])
def test_a_string_or_a_comment_neither_closes_a_block_nor_keeps_it_open(line, finished):
    program = f"def add(a, b):\n    {line}\n    return a + b"
    response = f"```python\n{program}\n```\nSo:\n```python\nprint(add(1, 2))\n```"
    assert find_programs(response, finished, {"add"}) == [program]


@pytest.mark.parametrize(
    "form",
    [
        "```python\n{}\n``` Hope this helps.",
        "<answer>\n```python\n{}\n```</answer>",
        "[PYTHON]\n{}\n[/PYTHON]",
        "Solution\n\n{}",
        "<code>\n{}\n</code>",
    ],
)
def test_what_surrounds_a_program_is_no_part_of_it(form):
    assert find_programs(form.format(PROGRAM), True, {"add"}) == [PROGRAM]
