import pytest

from rollout.errors import RequestError
from tests.support.grading import boxed, grade, groups

QUESTION = "Which city is in France?\n\nA. Rome\nB. Paris\nC. Oslo\nD. 42"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("B", "B"),
        ("b", "B"),
        ("(B)", "B"),
        ("B. Paris", "B"),
        ("B) Paris", "B"),
        ("**B**", "B"),
        (r"\boxed{B}", "B"),
        (r"\boxed{\text{(B) Paris}}", "B"),
        ("Answer: B", "B"),
        ("Answer: b", "B"),
        ("Answer: B. Paris", "B"),
        ("**Answer: B) Paris**", "B"),
        ("The answer is (B).", "B"),
        ("The answer is option B, not A.", "B"),
        ("The answer is B because A is in Italy.", "B"),
        ("The correct answer is:\n\n**B. Paris**", "B"),
        ("The answer is Paris (B).", "B"),
        ("Answer: B\nA city in France must be Paris.", "B"),
        ("A city in France is Paris, so I choose B.", "B"),
        ("Option A is wrong, and option B is right.", "B"),
        ("So the correct option is B", "B"),
        ("So it is B. I hope this helps.", "B"),
        ("B\n\nParis lies on the Seine.", "B"),
        ("B. Paris\n\nIt lies on the Seine.", "B"),
        ("<think>The answer is A.</think>B is correct.", "B"),
        ("The answer is Paris.", "B"),
        ("So there are 42 of them.", "D"),
        ("The answer is Lima.", "Lima"),
        ("The answer is A or B.", "A, B"),
        ("The answer is (A) Rome or (B) Paris.", "A, B"),
        (r"Either \boxed{A} or \boxed{B}.", "A, B"),
        ("The answer is not B.", None),
        ("It is not B.", None),
        ("Option B is wrong.", None),
        ("Let us check option B", None),
        ("I think A city is hard to pick.", None),
        ("A. Rome\nB. Paris", None),
        ("", None),
    ],
)
@pytest.mark.parametrize("name", ["choice", "math"])
def test_choice(make_grader, name, text, answer):
    graded = grade(make_grader(name), "B", text, problem=QUESTION)
    assert (graded.answer, graded.correct) == (answer, answer == "B")


LISTED = "Which?\n\nA. 6 km\nB. 6 cm\nC. 3\\sqrt{7}\nD. e\nE. 5"
INLINE = r"Which? $\textbf{(A)}\ 12 \qquad \textbf{(B)}\ 15 \qquad \textbf{(C)}\ 18$"


@pytest.mark.parametrize(
    ("problem", "gold", "answer", "correct"),
    [
        (LISTED, "C", r"\sqrt{63}", True),
        (LISTED, "C", r"\sqrt{62}", False),
        (LISTED, "B", "6 centimetres", True),
        (LISTED, "B", "6", False),
        (LISTED, "D", "e", True),
        (LISTED, "E", "e", False),
        (LISTED, "6 cm", "A", False),
        (INLINE, "15", r"\textbf{(B)}", True),
        (INLINE, "15", "C", False),
        (INLINE, "18", "18", True),
        ("Let x = 5.\nA. Find x.\nB. Find x + 2.", "5", "A", False),
    ],
)
def test_math_knows_an_option_by_its_letter_or_its_value(math, problem, gold, answer, correct):
    assert grade(math, gold, boxed(answer), problem=problem).correct is correct


@pytest.mark.parametrize("name", ["choice", "math"])
def test_an_options_letter_and_its_text_vote_together(make_grader, name):
    texts = ("Answer: B", "The answer is Rome.", boxed("Paris"), "(A)")
    assert groups(make_grader(name), *texts, problem=QUESTION) == [0, 1, 0, 1]


def test_a_choice_gold_names_one_option(make_grader):
    choice = make_grader("choice")
    for gold in ("b", "(B)", r"\text{(B)}", "B. Paris", "Paris"):
        assert grade(choice, gold, "Answer: B", problem=QUESTION).correct is True
        assert grade(choice, gold, "Answer: A", problem=QUESTION).correct is False
    for gold in ("1", "Lima"):
        with pytest.raises(RequestError, match="give its letter"):
            grade(choice, gold, "Answer: B", problem=QUESTION)
    assert groups(choice, "Answer: (C)", "A", r"\boxed{c}") == [0, 1, 0]


@pytest.mark.parametrize(
    ("gold", "text", "correct"),
    [
        ("New York", "New York", True),
        ("New York", "I thought it over.\n**Answer:** New  York.", True),
        ("New York", r"\boxed{\text{New York}}", True),
        ("New York", "**Answer: New York**", True),
        ("New York", "<answer>New York</answer>", True),
        ("caf\u00e9", "The answer is cafe\u0301", True),
        ("J. K. Rowling", "Answer: J. K. Rowling", True),
        ("not guilty", "Answer: not guilty", True),
        ("New York", "new york", False),
        ("1000", "#### 1,000", True),
        ("18", "#### 18.0", True),
        ("18", "#### 18.5", False),
        ("3.10", "#### 3.1", False),
        ("007", "#### 7", False),
        ("1/2", "#### 0.5", False),
    ],
)
def test_exact(make_grader, gold, text, correct):
    assert grade(make_grader("exact"), gold, text).correct is correct


@pytest.mark.parametrize(
    ("problem", "text", "verdict"),
    [
        ("4 5 6 10", "10 - 4 = 6 (left: 5 6 6)\nAnswer: (4 * 5) + 10 - 6 = 24", "correct"),
        ("Use 4, 5, 6 and 10 to make 24.", r"\boxed{4 \times 5 + 10 - 6}", "correct"),
        ("Input: 1 1 4 6\nAnswer: 4*6*1*1\nInput: 4 5 6 10", "24 = 4 x 5 + 10 - 6", "correct"),
        ("3 3 8 8", "So the answer is 8 / (3 - 8 / 3).", "correct"),
        ("3 3 8 8", r"\boxed{\frac{8}{3 - \frac{8}{3}} = 24}", "correct"),
        ("1 2 3 4", "Answer: 4(1 + 2 + 3)", "correct"),
        ("1 2 3 4", "**Answer:** **(1 + 2 + 3) \u00d7 4 = 24**", "correct"),
        ("1 2 3 4", "Answer: 2 * 3 * 4 = 24", "wrong"),
        ("1 2 3 4", "Answer: 2 * 3 * 4 * 1 * 1", "wrong"),
        ("1 2 3 4", "Answer: 1 + 2 + 3 + 4 = 24", "wrong"),
        ("1 2 3 4", "Answer: 12 * (4 - 3) * 2", "wrong"),
        ("1 2 3 4", "Answer: 2 * 3 * 4 ** 1", "wrong"),
        ("1 2 3 4", "Answer: 2 * 3 * 4 // 1", "wrong"),
        ("1 2 3 4", "Answer: 2 * 3 * 4 * 1!", "wrong"),
        ("1 1 4 6", "Answer: 4 * 6 / (1 - 1)", "wrong"),
        ("9 9 9 9", "Answer: 9 ** 9 ** 9 ** 9", "wrong"),
        ("1 2 3 4", "Answer: 24", "unanswered"),
        ("1 2 3 4", "Answer: __import__('os').getpid()", "unanswered"),
    ],
)
def test_game24(make_grader, problem, text, verdict):
    assert grade(make_grader("game24"), None, text, problem=problem).verdict == verdict


def test_game24_needs_its_numbers(make_grader):
    with pytest.raises(RequestError, match="four numbers"):
        grade(make_grader("game24"), None, "Answer: 4 * 6", problem="Make 24 from 4 and 6.")
