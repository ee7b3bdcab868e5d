import json

import psutil
import pytest

from rollout.config.grader import GraderConfig
from rollout.core.boxes import last_box
from rollout.core.problem import Problem
from rollout.errors import RequestError
from rollout.grading.golds import end_checks, ungradable
from tests.support.grading import boxed, grade


@pytest.fixture(scope="module")
def why():
    yield lambda gold, name="math", problem="": ungradable(
        GraderConfig(name, cpu_seconds=1), Problem("p", problem, gold)
    )
    end_checks()


@pytest.mark.parametrize(
    "gold",
    [
        *("proof", "Proof.", r"\text{proof}", "See the solution", "Answers may vary.", "notfound"),
        *("N/A", "", "略", r"\frac{1}{", "3 +* 4", r"1 + 2 + \cdots + n"),
        "Yes, since the sum of the 2 terms is even.",
        "Of the 9 diners, 7 chose the deluxe buffet.",
    ],
)
def test_an_ungradable_gold_is_known_beforehand_and_gives_no_label(math, why, gold):
    assert "cannot read the gold" in why(gold)
    for answer in ("7", gold or "8"):
        with pytest.raises(RequestError, match="cannot read the gold"):
            grade(math, gold, f"{boxed(7)} {boxed(answer) if answer.count('{') < 2 else ''}")


def test_each_grader_has_its_own_needs(why):
    assert why(None) is None
    assert why("3 +* 4", "exact") is None
    assert "placeholder" in why("proof", "exact")
    assert "names no option" in why("Lima", "choice", "Where?\nA. Rome\nB. Oslo")
    assert why("Oslo", "choice", "Where?\nA. Rome\nB. Oslo") is None
    assert "four numbers" in why(None, "game24", "Use 4 and 6.")
    assert why("proof", "tests.grading.user_graders:obey") is None


def test_a_runaway_gold_is_ungradable_and_the_check_leaves_no_process(why):
    end_checks()
    before = psutil.Process().children()
    assert why("9^{9^{9^{9}}}")
    end_checks()
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("gold", "answer", "other"),
    [
        ("This time, 7 diners chose the soup.", "7", "8"),
        (r"No solution : $\oslash$", r"\text{no solution}", "0"),
        (r"Solution is: $[x=1-t, y=t]$.", "y=t, x=1-t", "x=t, y=1-t"),
        (
            r"tip: $6 \mathrm{ft} / \mathrm{s}$, base: $5 / 2 \mathrm{ft} / \mathrm{s}$",
            r"\text{base}: 2.5, \text{tip}: 6",
            "6, 3",
        ),
        (r"$\frac{2 G M_{\odot}}{c^{2}}$", r"2GM_\odot/c^2", r"GM_\odot/c^2"),
        (r"$x_{0} \cos (\omega t)+$ $\dot{x}_{0} t$", r"t\dot{x}_0+x_0\cos\omega t", r"x_0 t"),
        (
            r"$\mathbf{y}=c_{1} e^{t}\left[\begin{array}{c}1 \\ 2 t\end{array}\right]$",
            r"c_1\begin{pmatrix} e^t \\ 2te^t \end{pmatrix}",
            r"c_1\begin{pmatrix} e^t \\ 3te^t \end{pmatrix}",
        ),
    ],
)
def test_golds_as_textbooks_write_them(math, why, gold, answer, other):
    assert why(gold) is None
    assert grade(math, gold, boxed(answer)).verdict == "correct"
    assert grade(math, gold, boxed(other)).verdict == "wrong"


GOLD_COLUMNS = ("answer", "Answer", "correct", "label")


def published_gold(row):
    if "final_answer" in row:
        return row["final_answer"][0]
    gold = next((row[key] for key in GOLD_COLUMNS if row.get(key) is not None), None)
    return last_box(row["solution"]) if gold is None else str(gold)


def test_each_published_gold_is_right_against_itself_or_known_to_be_ungradable(math, why, data):
    files = sorted((data / "sets").glob("*.jsonl"))
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    golds = list(dict.fromkeys(map(published_gold, rows)))
    gradable = [gold for gold in golds if not why(gold)]
    assert len(files) == 9
    assert len(golds) - len(gradable) <= 1
    for gold in gradable:
        assert grade(math, gold, boxed(gold)).verdict == "correct", gold
        assert grade(math, gold, boxed("987654")).correct is not True, gold
