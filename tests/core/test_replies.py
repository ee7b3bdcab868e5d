import time

import pytest

from rollout.core.replies import concludes, is_no_reply


@pytest.mark.parametrize(
    "text",
    [
        *("", " \n", "null", "NaN", "$ERROR$", "[ERROR] no reply", "Error code: 429"),
        *("openai.RateLimitError: try again in 20", "ERROR", "Error: 503"),
        *("Request timed out after 60 seconds", "Internal Server Error 500", "502 Bad Gateway"),
        *("HTTP 429: slow down", '{"error": {"code": 429}}', "Rate limit reached; wait 20"),
        "I'm sorry, but I can't help with that.",
        "I\u2019m sorry, I can\u2019t assist with that request.",
        "I cannot provide an answer to question 3.",
        "As an AI language model, I am unable to help with this.",
    ],
)
def test_no_attempt(text):
    assert is_no_reply(text)


@pytest.mark.parametrize(
    "text",
    [
        *("0", "Error analysis gives 4.", "None of them, so 0.", "I can't see a pattern. It is 4."),
        *("Sorry, I miscounted. The answer is 4.", "502", "500 requests timed out, so 4."),
        "I cannot provide a proof, but it is \\boxed{4}.",
    ],
)
def test_an_attempt(text):
    assert not is_no_reply(text)


WHOLE = [
    "First 3 + 9. So it is $\\boxed{12}$.",
    "Thus\n\\[\n\\boxed{\\frac{1}{2}}\n\\]\n",
    "\\begin{align*}x &= \\boxed{1.5}\n\\end{align*}",
    "She has \\boxed{12} pens.",
    "It takes\n\\[\n\\boxed{12}\n\\] minutes.",
    "Add. The answer is 12.",
    "Add.\n#### 12",
    "Add.\n**Final Answer:** 12",
    "Answer: (1 + 2) * 8 = 24",
    "Final Answer: The final answer is $12$. I hope it is correct.",
    "<answer>12</answer>",
]
CUT = [
    *("", "So 3 * 4 = 12", "Ada has 12 stamps.", "The answer is 1", "So it is \\boxed{1", "####"),
    "It is \\boxed{12}. Wait, let me check that.",
    "It is \\boxed{12}.\n\nBut then $x = \\frac{1}{2}$",
    "It is \\boxed{12} unless we",
    "The answer is 12. But wait, is it?",
    "Answer: 12\n\nNow check: 3 * 4",
]


@pytest.mark.parametrize("text", WHOLE + CUT)
def test_only_a_text_that_ends_on_its_answer_concludes(text):
    assert concludes(text) == (text in WHOLE)


def test_a_text_that_loops_is_read_quickly():
    start = time.process_time()
    for unit in ("\\boxed{} ", "answer is ", "}$ ", "\nA: ", "\\boxed" + "} " * 200):
        assert not concludes(unit * 10_000 + "\n(")
    assert time.process_time() - start < 1
