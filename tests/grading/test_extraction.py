import time
import timeit
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollout.core.boxes import last_box
from rollout.core.grading import Output
from rollout.grading.equivalence import plainly_equal
from rollout.grading.extraction import extract
from rollout.grading.reading import read_value


def check(text, answer, rule, finished=True):
    found = extract(Output(text, finished))
    assert found, "no answer"
    assert found.answer == answer or plainly_equal(read_value(found.answer), read_value(answer))
    assert found.rule == rule


@pytest.mark.parametrize(
    ("text", "content"),
    [
        (r"\boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        (r"\boxed{1} then \fbox{ 2 }", "2"),
        (r"\boxed {3}", "3"),
        (r"so $\boxed 2$.", "2"),
        (r"\(\boxed 25\)", "25"),
        (r"\boxed{\{1,2\}}", r"\{1,2\}"),
        (r"\boxed{\left\{ x \right.}", r"\left\{ x \right."),
        (r"\boxed{4} and then \boxed{\frac{1}{", "4"),
        (r"\boxed{4} goes in \boxed{}", "4"),
        (r"\boxed{\boxed{4}}", "4"),
        (r"use \boxed for it", None),
        (r"\boxed{", None),
        ("a box of 4", None),
    ],
)
def test_last_box(text, content):
    assert last_box(text) == content


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (r"The answer is 3. \boxed{4}", "4"),
        (r"\boxed{4}. So the answer is 4 of the 9.", "4"),
        (r"I get $\boxed{8}$. Wait, that is wrong: $\boxed{9}$.", "9"),
        (r"I got \boxed{8}, but the right count is \boxed{9}.", "9"),
        (r"\boxed{8}, or rather \boxed{9}", "9"),
        (r"\boxed{8} may be wrong; the corrected value is \boxed{9}.", "9"),
        ("\\boxed{8}\n\n\\boxed{9}", "9"),
        (r"The side is \boxed{5} and so the area is \boxed{25}.", "25"),
        (r"It is \boxed{5}, not \boxed{6}.", "5"),
        (r"It is \boxed{5} rather than \boxed{6}.", "5"),
        (r"It is \boxed{5}. (My earlier $\boxed{6}$ was a mistake.)", "5"),
        (r"So \boxed{5}. I missed nothing. Note that 6 is wrong.", "5"),
        (r"One reading gives \boxed{3} and another \boxed{4}; I cannot tell which.", "3, 4"),
        (r"\boxed{3} \boxed{4}", "3, 4"),
        (r"It is \boxed{3}. Alternatively, \boxed{4}.", "3, 4"),
        (r"Either \boxed{3}, if the ends are counted as a part of the range, or \boxed{4}", "3, 4"),
        (r"The roots are $\boxed{1}$ and $\boxed{-2}$.", "1, -2"),
        (r"$x = \boxed{1}$ or $x = \boxed{3}$", "1, 3"),
        (r"\(\boxed{1}\), \(\boxed{2}\), and \(\boxed{3}\)", "1, 2, 3"),
        (r"It could be \boxed{3}, but it might also be \boxed{4}.", "3, 4"),
        (r"Either $\boxed{3}$ or possibly $\boxed{4}$.", "3, 4"),
        (r"It is \boxed{3}. Or maybe \boxed{4}.", "3, 4"),
        (r"It is $\boxed{3}$ or 4.", "3, 4"),
        (r"It is either 3 or $\boxed{4}$.", "3, 4"),
        (r"It is $\boxed{\frac12}$ or $\boxed{0.5}$.", "0.5"),
        (r"<think>\boxed{1}</think>It is \boxed{2}.", "2"),
        (r"\boxed{1} seems right</think>It is \boxed{2}.", "2"),
        (r"In millions, that is $\boxed{4}$ million.", "4"),
    ],
)
def test_boxes(text, answer):
    check(text, answer, "box")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("2 * 3 = 6\n#### 1,206", "1206"),
        ("#### -4\n\nQuestion: Bo has 9 pens.", "-4"),
        ("2 * 3 = 6\nA: 7", "7"),
        ("Final Answer: **31**", "31"),
        ("**Final Answer:** 31", "31"),
        ("**Final Answer**: $31$", "31"),
        ("**Final answer: 31**", "31"),
        ("**Answer:** `31`", "31"),
        ("Answer: __31__", "31"),
        ("Answer: _31_", "31"),
        ("The\u00a0answer\u00a0is\u00a031.\0", "31"),
        (r"I get \boxed{29}. That missed two cases, so the final answer is 31.", "31"),
        ("Answer: ***31***", "31"),
        ("### Final Answer\n\n31", "31"),
        ("#### Final Answer:\n**31 apples**", "31"),
        ("**Final Answer**\n\\[\n\\frac{3}{4}\n\\]", "3/4"),
        ("ANSWER: 31", "31"),
        ("#### 31<|im_end|>", "31"),
        ("The answer is <b>31</b>.</s>", "31"),
        ("\x1b[32mThe answer is 31\x1b[0m", "31"),
        ("Answer = 31", "31"),
        ("<answer>31</answer>", "31"),
        ("<answer>\n31\n</answer>", "31"),
        ("The answer is: 31.", "31"),
        ("The answer is 31!", "31"),
        ("The answer is $1,250.50.", "1250.5"),
        ("The answer is 31 apples, since 2 of the 33 fell.", "31"),
        ("The answer is 31, not 30.", "31"),
        ("The answer is 31 because 30 + 1 = 31.", "31"),
        ("The answer is 31 (from 5 rows of 6, and 1 more).", "31"),
        ("The answer is 5 * 6 + 1 = 31.", "31"),
        ("The answer is approximately 3.5 km.", "3.5 km"),
        ("The answer is 5 m.", r"5\text{ m}"),
        ("The answer is 2 hours and 30 minutes.", "2 hr 30 min"),
        ("The answer is 35 per cent.", "0.35"),
        ("The answer is 4 million.", "4000000"),
        ("The answer is 2 1/2 cups.", "2.5"),
        ("The answer is 4:30 p.m.", "16:30"),
        ("The answer is x = 4.", "4"),
        ("The answer is sixty-four.", "64"),
        ("The answer is Tuesday.", "Tuesday"),
        ("The answer is (2, -5).", "(2,-5)"),
        ("The answer is \u221215.", "-15"),
        ("The answer is 5 or 6.", "5, 6"),
        ("The answer is either 5 or 6, I cannot tell.", "5, 6"),
        ("The answer is 5, or maybe 6.", "5, 6"),
        ("The answer is 2 hours, or 120 minutes.", "2 hours"),
        ("Answer: After 3 days, Bo has 18 eggs.", "18"),
        (r"Final Answer: The final answer is $2\sqrt{3}$. I hope it is correct.", r"2\sqrt{3}"),
        ("The answer is 12. No, wait. The answer is 14.", "14"),
        ("The answer is 12.\nWe can check: 12 * 2 = 24.", "12"),
        ("The answer is 12. A common mistake is to get 15.", "12"),
        ("Answer: 12\nThat is 3 rows of 4.", "12"),
        ("The answer is 12. If the answer is 13, the sum is odd.", "12"),
        (r"\boxed{12}. Wait, I miscounted. The final answer is 14.", "14"),
        (r"I will put it in \boxed{}. The answer is 9.", "9"),
    ],
)
def test_markers(text, answer):
    check(text, answer, "marker")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Ada has 22 stamps now.", "22"),
        ("Ada has 22 stamps now", "22"),
        (r"I get \boxed{12}. Wait, that is wrong. There are 14 in total.", "14"),
        ("The answer is 12. However, I double counted one, so the total is 11.", "11"),
        ("The answer is 12. Hmm, no, it should be 9.", "9"),
        ("So there are 12 numbers that are less than 50.", "12"),
        ("She sells 9 eggs. So she makes $18 every day", "18"),
        ("She has 3 bags.\n3 * 6 = 18", "18"),
        ("Then she has 3 bags * 6 eggs = 18 eggs", "18"),
        ("She makes 9 * 2 = $<<9*2=18>>18 a day.", "18"),
        ("So the total is 18", "18"),
        ("So they cost $4 each", "4"),
        ("18", "18"),
        ("After 3 days, she has 18 eggs.", "18"),
        ("She has 18 eggs after 3 days.", "18"),
        ("So Mr. Li pays $225.00 for cleaning over 5 weeks.", "225"),
        ("The 3 friends pay $12 each.", "12"),
        ("Thus 12 of the 30 pupils walk.", "12"),
        ("On the 3rd day of the 5-day trip he walks 14 km.", "14"),
        ("42 / 2 = 21. So a 42 kg bag lasts 21 weeks for a family of 5.", "21"),
        ("With 4 cats and 2 dogs, there are **24** legs on 6 animals.", "24"),
        ("He spends $5 on tea and $6 on cake, for a total of $11.", "11"),
        ("There are 10 apples, not 12.", "10"),
        ("So it is 7. I hope this helps! Let me know if you need more.", "7"),
        ("So it is 7. Let me know if you have any questions.", "7"),
        (r"Therefore the area of $ABC$ is $6\sqrt{3}$ square units.", r"6\sqrt{3}"),
        (r"So the value of \(f(2)\) when \(a = 42\) is \(1765\).", "1765"),
        (r"So the other root, in terms of $p$ and $q$, is $p - q$.", "p - q"),
        ("Hence\n\\[\nx = \\frac{3}{4}\n\\]", "3/4"),
        ("So the line is $3x + y = 5$.", "3x + y = 5"),
        ("So the roots are 2 and -3.", "2, -3"),
        ("So the chance is 37.5%.", "0.375"),
        ("So it falls to -4 degrees.", "-4"),
        ("So she has twenty-two stamps.", "22"),
        ("So she faces **west**.", "west"),
        ("So day 100 is a Friday.", "Friday"),
        ("#### Step 2: add 5\nSo Bo has 9 pens.", "9"),
        ("#### 2. Add them\nSo Bo has 9 pens.", "9"),
        ("A: 5 pens\nB: 4 pens\nSo there are 9 pens.", "9"),
        ("To get the final answer, we add 5 and 4.\nThere are 9 pens.", "9"),
        ("The answer is 12. Wait, I missed two. So there are 14 ways.", "14"),
        ("Answer: Bo starts with 5 pens. He buys 4. So he has 9 pens.", "9"),
        ("Answer:\n2 * 2 = 4\n4 + 5 = 9", "9"),
        ("Now we can find the answer:\n2 * 2 = 4\nSo Bo has 9 pens.", "9"),
        ("The answer is 5?</think>Bo has 9 pens.", "9"),
    ],
)
def test_closing_sentences(text, answer):
    check(text, answer, "sentence")


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n",
        "I do not know.",
        "I am not sure, but it is near 40.",
        "The answer is not 17.",
        "The answer isn't 17.",
        "The answer is definitely not 17.",
        "The answer cannot be 17.",
        "I don't think the answer is 17.",
        "17 is not the answer.",
        r"$\boxed{17}$ is not the answer.",
        r"I get \boxed{17}. But this is incorrect, and I cannot find the right value.",
        r"I get \boxed{17}. That is wrong; the total is \boxed{1",
        "The answer is greater than 17.",
        "The answer is at least 17.",
        "The answer is anything but 17.",
        "The answer is neither 16 nor 17.",
        "The answer \u2260 17.",
        "The answer is 17. Or maybe 18.",
        "The answer is 17, but it could also be 18.",
        "The answer is 17 if order matters, and 9 otherwise.",
        "It would be wrong to say the answer is 17.",
        "I was unable to solve it. I only got as far as step 17.",
        "The remaining case to examine is n = 17",
        "Substituting x = 17",
        "The answer is 17... no wait, 9.",
        "So we multiply it by 17",
        r"The answer is not $\boxed{17}$.",
        "Maybe the answer is 17.",
        "Is the answer 17?",
        "It might be 17.",
        "I cannot finish this. The sum of the first row is 17, but I could not get the rest.",
        "We ruled out 15 and 16, so next we try 17",
        "15 fails. 16 fails. Now consider 17",
        "Let's check 17.",
        "That fails for 16. Moving on to 17",
        "The first case gives 12, and the second gives 17",
        "So far the total is 17",
        "So far we have 12 + 5 = 17",
        "First, the apples cost 12 + 5 = 17",
        "Step 1: 12 + 5 = 17\nStep 2: 17 * 2 = 34",
        "The rows hold 12 and 5. Adding the 17",
        "She buys 17 apples and",
        "She buys 17 apples, which",
        "She has 12 + 5 = 17 apples. Then she gives",
        "She has 17 apples. Now we need to find the cost.",
        "So the sum is 17 +",
        "So the sum is (12 + 17",
        "So we get 12 + 17",
        "So the terms are 11, 14, 17,",
        "So the terms are 11, 14, 17...",
        "So she has 12 + 5 = <<12+5=17",
        "So it costs $12 + $5.50 = $<<12+5.",
        "The sum is 17.\n\nThe final answer is",
        "The sum is 17.\n\n**Final Answer:**",
        "The sum is 17.\n####",
        r"The sum is 17, so the answer is $\boxed{17",
        r"The answer is $\frac{17}{",
        r"<think>It is \boxed{17}.",
        r"<think>It is \boxed{17}.</think>",
        r"\boxed{" + "1" * 2000 + "}",
    ],
)
def test_no_answer(text):
    assert extract(Output(text)) is None


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("So Ada has 22 stamps.", None),
        ("The answer is 12", None),
        ("The answer is 12.", None),
        ("#### 12", None),
        (r"\boxed 12", None),
        ("#### 12\nQuestion: Bo", "12"),
        ("The answer is 12. To check, we", "12"),
        (r"\boxed{12}. To check, \boxed{1", "12"),
    ],
)
def test_a_cut_off_output_needs_a_completed_answer(text, answer):
    found = extract(Output(text, finished=False))
    assert (found and found.answer) == answer


work = st.lists(
    st.sampled_from(
        ["We add 3 and 4.", "2 * 6 = 12", r"Let $x = \frac{1}{2}$.", "It costs $5.", "### Step 2"]
    ),
    max_size=8,
).map("\n".join)
endings = st.sampled_from(
    [r"$\boxed{%s}$", "#### %s", "A: %s", "The answer is %s.", "So Bo has %s pens."]
)


@given(work, endings, st.integers(-(10**12), 10**12), st.text())
def test_neither_work_nor_reasoning_changes_the_answer(steps, ending, number, thought):
    for opening in ("", f"<think>{thought}\\boxed{{1}}</think>", f"{thought}#### 1</think>"):
        assert extract(Output(f"{opening}{steps}\n{ending % number}")).answer == str(number)


@given(work, endings, st.integers(10, 10**12), st.data())
def test_a_cut_never_gives_another_answer(steps, ending, number, data):
    text = f"{steps}\n{ending % number}\nDone"
    found = extract(Output(text[: data.draw(st.integers(0, len(text)))], finished=False))
    assert found is None or found.answer == str(number)


HOSTILE = [
    *(
        r"\boxed{",
        r"\boxed{1}",
        r"\boxed ",
        r"not \boxed{",
        "{",
        "(",
        "(1",
        "$",
        "$1",
        r"\(",
        r"\[",
    ),
    *("1", "1,", "1 ", "1.", "1+", "1=", "1:", "1 or ", " ", "\n", "*", "a", "a ", "<<", "-", "x="),
    *("The answer is ", "#### ", "\nA:", r"\text{", r"\frac{1}", "km ", r"\pm 1", "²", "1e9", "\\"),
]


@pytest.mark.parametrize("piece", HOSTILE)
def test_hostile_text_takes_little_time(piece):
    def read(text):
        if found := extract(Output(text)):
            plainly_equal(read_value(found.answer), read_value("7"))

    flood, burst = piece * (200_000 // len(piece)), piece * (980 // len(piece))
    texts = [flood, flood + " 1.", f"So {burst} 1.", f"The answer is {burst} a b 1."]
    for text in (*texts, rf"\boxed{{{burst}}}", rf"\boxed{{{flood}}}", rf"\boxed{{1}}{flood}"):
        # timeit pauses the garbage collector, whose pass over other tests' objects takes longer.
        seconds = timeit.timeit(partial(read, text), timer=time.thread_time, number=1)
        assert seconds < 0.25, text[:40]


@pytest.mark.parametrize("answer", ["1e999999999", "10^{10^9}", r"1\times10^{999999999}", "9^9^9"])
def test_huge_numbers_are_left_to_a_child(answer):
    assert plainly_equal(read_value(answer), read_value("7")) is None


@pytest.mark.parametrize(
    "blank", ["", " ", "...", "?", "answer", r"\text{}", r"\text{Your answer}"]
)
def test_an_echo_of_the_prompts_box_is_no_answer(blank):
    echo = f"The final answer is \\boxed{{{blank}}}."
    check(f"So, the final answer is 6 + 12 = 18.\n\n{echo}", "18", "marker")
    check(f"It is \\boxed{{18}}. {echo}", "18", "box")
    assert extract(Output(echo)) is None
    assert extract(Output(f"The final answer is $\\boxed{{{blank}}}$")) is None
