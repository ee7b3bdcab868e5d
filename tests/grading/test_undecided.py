"""The grader abstains where it could only guess. Cases are model-written and model-labelled."""

import pytest

from tests.support.grading import boxed, grade, groups

RIGHT, WRONG, UNDECIDED = "correct", "wrong", "undecided"
SPEEDS = "How fast?\n(A) 6\n(B) 12\n(C) 24\n(D) 48"
RELATIONS = "Which holds?\n(A) first\n(B) second\n(C) third\n(D) fourth"


@pytest.mark.parametrize(
    ("problem", "gold", "answer", "verdict"),
    [
        ("Find (w, h).", "(9, 4)", "w=4, h=9", WRONG),
        ("Find (w, h).", "(9, 4)", "h=9, w=4", WRONG),
        ("Find (w, h).", "(9, 4)", r"h=4 \text{ and } w=9", RIGHT),
        ("Find (w, h).", "(9, 4)", "(h, w) = (4, 9)", RIGHT),
        ("Find (w, h).", "w=9, h=4", "(4, 9)", WRONG),
        ("Find (w, h).", "w=9, h=4", "(9, 4)", RIGHT),
        ("Find (w, h).", "(9, 4)", "(w=9, h=4)", RIGHT),
        ("Find the pair $(y, x)$.", "(1, 2)", "x=2, y=1", RIGHT),
        ("Find the pair $(y, x)$.", "(1, 2)", "x=1, y=2", WRONG),
        (r"Find \(\left(m_2, m_1\right)\).", "(1, 2)", "m_1=2, m_{2}=1", RIGHT),
        ("Give (\u03c1, φ, θ).", "(1, 2, 3)", r"\rho=1, \theta=3, \phi=2", RIGHT),
        ("With k + n = 7, find n and k.", "6, 1", "k=1, n=6", RIGHT),
        ("Find the pair (\u03bc, \u03c3).", "(10, 3)", r"\sigma=3, \mu=10", RIGHT),
        ("Find the width and the height.", "(9, 4)", "w=9, h=4", UNDECIDED),
        ("Find all (p, q).", "(1,2), (3,4)", "p=1, q=2; p=3, q=4", UNDECIDED),
        ("List the roots in increasing order.", "1, 2", "2, 1", UNDECIDED),
        ("List the roots in increasing order.", "1, 2", "1, 2", RIGHT),
        ("List the roots in increasing order.", "1, 2", "1, 3", WRONG),
        ("Find the first three terms.", "1, 4, 9", "4, 1, 9", UNDECIDED),
        ("Find the mean and the median.", r"\sqrt{4}, 5", "5, 2", UNDECIDED),
        ("Rank all three, tallest first.", r"\text{Al, Bo, Cy}", r"\text{Bo, Al, Cy}", UNDECIDED),
        ("Find all roots, in any order.", "1, 2", "2, 1", RIGHT),
        ("Find x if x^2 = 3x - 2.", "1, 2", r"x=2 \text{ or } x=1", RIGHT),
        ("Solve x^2 = 3x - 2.", "1, 2", "2, 1", RIGHT),
        ("A cube has edge a. Find its diagonal.", r"a\sqrt{3}", r"\sqrt{3a^2}", RIGHT),
        ("Let x, y be positive.", r"\frac{x}{y}", r"\sqrt{\frac{x^2}{y^2}}", RIGHT),
        ("Let n be a positive integer.", "x", r"\sqrt{x^2}", UNDECIDED),
        ("For a > 0, simplify.", "x", "|x|", UNDECIDED),
        ("For a - x > 0, simplify.", "x", r"\sqrt{x^2}", UNDECIDED),
        (r"For $a, x_1 \geq 0$ and y < 0.", "a x_1", r"\sqrt{a^2 x_1^2}", RIGHT),
        (r"For positive real numbers \(a\) and \(b\).", "ab", r"\sqrt{a^2b^2}", RIGHT),
        ("Solve for x and y.", "2, 5", "5, 2", UNDECIDED),
        ("Find all f.", "f(x)=x+1", r"x \mapsto x+1", UNDECIDED),
        ("For t > 0, simplify.", "t", "|t|", RIGHT),
        ("For 0 < p < 1, simplify.", "1-p", r"\sqrt{(1-p)^2}", UNDECIDED),
        ("For x < 0 and y > 0, simplify.", "xy", r"y\sqrt{x^2}", UNDECIDED),
        ("For real x, simplify.", "x", r"\sqrt{x^2}", UNDECIDED),
        ("For real x, simplify.", "|x|", "x", WRONG),
        ("For a > 0, integrate.", r"2\ln a", r"\ln(2a)", WRONG),
        ("Find the sum of a and b.", "7", "a + b = 7", UNDECIDED),
        ("Find the sum of a and b.", "7", "a + b = 8", WRONG),
        ("Find the equation of the line.", "x + y = 7", "7", WRONG),
        ("Find the equation of the line.", "x + y = 7", "x - y = 7", WRONG),
    ],
)
def test_the_problem_settles_what_it_can(math, problem, gold, answer, verdict):
    assert grade(math, gold, boxed(answer), problem=problem).verdict == verdict


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        # A box of working, and then another answer.
        (r"The side is \boxed{7}. Final answer: 14", UNDECIDED),
        ("It is \\boxed{14} in all, less 2.\n#### 12", UNDECIDED),
        (r"The side is \boxed{7}. So the answer is 21.", WRONG),
        (r"It is \boxed{14}. The answer is $\frac{28}{2}$.", RIGHT),
        (r"It is \boxed{14}. The answer is rounded to 2 figures.", RIGHT),
        # Remarks about the answer.
        ("The answer is 14. That answer is 2 more than before.", RIGHT),
        ("The answer is 14. Our answer is accurate to 2 decimal places.", RIGHT),
        ("Answer: 14\nThe answer is an integer, as it must be.", RIGHT),
        ("The answer is 14. The answer is less than 20, as expected.", RIGHT),
        ("The answer is 14. The answer is clearly positive.", RIGHT),
        ("The answer is 14. The answer should be in metres.", RIGHT),
        ("So she has 14 pens. This answer is reasonable.", RIGHT),
        ("So she has 14 pens. The answer is plausible.", RIGHT),
        ("The answer is 15. This answer is close to 14.", WRONG),
        ("The answer is 14. Wait, no. The answer is undefined.", WRONG),
        ("The answer is 14. The answer is **unique**.", RIGHT),
        ("The answer is 14. The answer is between 10 and 20.", RIGHT),
        ("The answer is 14. Recounting, the answer is in fact 12.", WRONG),
        ("The answer is 12. The correct answer is given by 14.", RIGHT),
        ("The answer is 14. But this answer is wrong.", "unanswered"),
        (r"\boxed{14} is the side. The final answer is given by 196.", UNDECIDED),
        ("The answer is 14.\nThe answer is: verified.", RIGHT),
        # Two answers, of which neither is withdrawn.
        ("Answer: 14\nConfidence in answer: 95%", UNDECIDED),
        ("The answer is 12. Without the discount the answer would be 14.", UNDECIDED),
        ("The answer is 14. Q: What is 2+2? A: The answer is 4.", UNDECIDED),
        (r"The answer is \boxed{28}. Without order, it would be \boxed{14}.", UNDECIDED),
        (r"Half is \boxed{14}. In total she has 28 pens.", UNDECIDED),
        (r"The answer is \boxed{28}. Wait, halve it: \boxed{14}.", RIGHT),
        ("For one box the answer is 7. So the final answer is 14.", RIGHT),
        # Words that change a number.
        ("The answer is negative 14.", WRONG),
        ("The answer is 14 squared.", WRONG),
        ("The answer is half of 14.", UNDECIDED),
        # Closing remarks.
        ("The maximum is 3, attained at x = 14.", UNDECIDED),
        ("The maximum is attained at x = 14.", RIGHT),
        ("There are 14 ways. (See Theorem 3.)", UNDECIDED),
        ("She pays 14 dollars. That is 2 more than Tom.", UNDECIDED),
        ("The minimum is **14**. Equality holds when $x = 2$.", UNDECIDED),
        ("The minimum is **15**. Equality holds when $x = 14$.", UNDECIDED),
        ("So the sum is $14$. Note that 3 terms vanish.", UNDECIDED),
        ("So the sum is $14$. The bound is attained at $n = 3$.", UNDECIDED),
        ("So there are 14 ways. The proof is valid for all $n > 1$.", UNDECIDED),
        ("There are 14 ways. This holds for $n > 1$.", UNDECIDED),
        ("So the sum is $14$. We used 3 lemmas.", UNDECIDED),
        ("So the sum is $15$. This holds for $n > 1$.", WRONG),
        ("So a box holds 7. This means that two hold 14.", RIGHT),
        # A question that the model made up.
        ("The answer is 14.\n\nQuestion: What is 2 + 2?\nAnswer: 4", RIGHT),
        ("The answer is 4.\n\nQ: What is 7 + 7?\nA: The answer is 14.", WRONG),
        ("\\boxed{14}\n\nHuman: Add 2 and 2.\nAssistant: \\boxed{4}", RIGHT),
        ("#### 14\n[Question] What is 2 + 2?\n#### 4", RIGHT),
        ("\\boxed{4}\n\n### Problem 2\nAdd 7 and 7.\n\\boxed{14}", UNDECIDED),
        ("\\boxed{4}\n\nWhat is 7 + 7?\n\\boxed{14}", UNDECIDED),
        ("So it is 4.\n\nQ: What is 7 + 7?\nA: So it is 14.", UNDECIDED),
        ("Let us see.\nProblem: What is 7 + 7?\nSolution: \\boxed{14}", RIGHT),
        # Other scripts.
        ("因此\uff0c小明一共有14个苹果。", RIGHT),
        ("因此\uff0c小明一共有15个苹果。", WRONG),
        ("3加11等于14。\n答案是14。", RIGHT),
        ("最终答案为\uff1a$14$", RIGHT),
        ("答\uff1a还剩14本。", RIGHT),
        ("所以2个盒子里有14本书。", UNDECIDED),
        ("所以结果不是14。", UNDECIDED),
        ("所以还剩十四本书。", UNDECIDED),
        ("Итого 14 книг.", RIGHT),
        ("答えは14です。", RIGHT),
        # Thinking, in each family's tags.
        ("[THINK]\\boxed{4}[/THINK]The answer is 14.", RIGHT),
        ("<thinking>\\boxed{4}</thinking>The answer is 14.", RIGHT),
        ("<reasoning>\\boxed{14}</reasoning>\nThe answer is 4.", WRONG),
        ("◁think▷\\boxed{4}◁/think▷So there are 14.", RIGHT),
    ],
)
def test_an_output_is_judged_only_where_its_readings_agree(math, text, verdict):
    assert grade(math, "14", text).verdict == verdict


@pytest.mark.parametrize(
    ("problem", "text", "verdict"),
    [
        (SPEEDS, "It is \\boxed{11.8}, near 12.\nThe answer is (B).", RIGHT),
        (SPEEDS, "It is \\boxed{12}.\nAnswer: B", RIGHT),
        (SPEEDS, "Half is \\boxed{12}.\nAnswer: C", UNDECIDED),
        (SPEEDS, "Half is \\boxed{6}.\nAnswer: B", UNDECIDED),
        (SPEEDS, "Half is \\boxed{6}.\nAnswer: C", WRONG),
        (SPEEDS, "It is \\boxed{11.8}, so the correct option is B.", RIGHT),
        (SPEEDS, "It is \\boxed{12}, so twice that makes option C correct.", UNDECIDED),
        (SPEEDS, "所以速度是12\uff0c故选B。", RIGHT),
        (SPEEDS, "正确答案是\uff08B\uff09。", RIGHT),
        (SPEEDS, "选项B正确。", RIGHT),
        (SPEEDS, "答案\uff1aC", WRONG),
        (SPEEDS, "选项B不对。", UNDECIDED),
        (SPEEDS, "选项B错误。", UNDECIDED),
        *(
            (RELATIONS, text, verdict)
            for formula in (
                *(r"\langle B \rangle = 0", "[B] = 2", "(B)^2", "B - C", "B(5, 2)", "B = 3"),
                *(r"P(B) > 0", r"B \cap C", r"(B) \subset D", r"\langle B \rangle \gg 1"),
                *("B, C > 0", "|B| < 1", r"\vec{B}", "[B]_0"),
            )
            for text, verdict in [
                (boxed(formula), WRONG),
                (boxed(formula) + "\nAnswer: A", WRONG),
                (boxed(formula.replace("B", "A")) + "\nAnswer: B", RIGHT),
            ]
        ),
    ],
)
@pytest.mark.parametrize("name", ["math", "choice"])
def test_a_stated_letter_and_a_box(math, make_grader, name, problem, text, verdict):
    grader = math if name == "math" else make_grader(name)
    assert grade(grader, "B", text, problem=problem).verdict == verdict


@pytest.mark.parametrize(
    "gold",
    [
        r"Either $x=\boxed{4}$ or $x=\boxed{-9}$.",
        r"The larger root is $\boxed{4}$, and the smaller one is $\boxed{-9}$.",
        "We factor it.\nThe roots are $\\boxed{4}$ and $\\boxed{-9}$.",
    ],
)
def test_a_gold_may_box_each_part(math, gold):
    assert grade(math, gold, boxed("4, -9")).verdict == RIGHT
    assert grade(math, gold, boxed("-9")).verdict == WRONG


def test_conflicting_answers_vote_for_neither(math):
    conflict, restated = r"\boxed{7}. The answer is 14.", r"\boxed{7}. The answer is 7.0."
    assert groups(math, boxed(7), conflict, boxed(14), restated) == [0, 1, 2, 0]


def test_exact_abstains_on_conflicting_answers(make_grader):
    exact = make_grader("exact")
    assert grade(exact, "Oslo", "\\boxed{Rome}\nAnswer: Oslo").verdict == UNDECIDED
    assert grade(exact, "Oslo", "Answer: Oslo\nThis answer is certain.").verdict == RIGHT
