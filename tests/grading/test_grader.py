import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rollout.config.grader import GraderConfig
from rollout.core.grading import Graded, GroupRequest, Output
from rollout.errors import RequestError, UsageError
from rollout.grading.grader import GraderEngine
from rollout.grading.graders import check_grader
from rollout.grading.sandbox import CHILDREN
from tests.support.grading import boxed, grade, grading, groups

USER = "tests.grading.user_graders"
TOWER = "9^{9^{9^{9}}}"


def children():
    return {child.pid for child in psutil.Process().children()}


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("seconds", "loaded"), [(0, CHILDREN), (3600, 0)])
def test_a_long_run_loads_sympy_before_an_answer_needs_it(monkeypatch, seconds, loaded):
    monkeypatch.setattr("rollout.grading.grader.LOAD_AHEAD_SECONDS", seconds)
    before, grader = children(), GraderEngine(GraderConfig(), in_a_run=True)
    try:
        for _ in range(2):
            assert grade(grader, "4", boxed(4)).correct
        wait_until(lambda: grader.progress == 2 + loaded)
        assert len(children() - before) == loaded
    finally:
        asyncio.run(grader.close())


def test_verdicts(math):
    assert grade(math, "4", "#### 4") == Graded("4", "marker", "correct", True)
    assert grade(math, "4", boxed(5)) == Graded("5", "box", "wrong", False)
    assert grade(math, "4", "Hmm, I wonder") == Graded(None, None, "unanswered", False)
    assert grade(math, None, "Bo has 4 pens.") == Graded("4", "sentence", "no_gold", None)
    assert grade(math, None, "") == Graded(None, None, "no_gold", None)


def test_groups_are_numbered_by_first_appearance(math):
    answers = ["3", "1/2", r"\sqrt{9}", "0.5", "x+1", "1+x", "3"]
    assert groups(math, "", *map(boxed, answers)) == [None, 0, 1, 0, 1, 2, 2, 0]


def test_a_bare_number_does_not_unite_different_answers(math):
    assert groups(math, *map(boxed, ["6", "6 km", "6 cm", "6.0"])) == [0, 0, 1, 0]
    assert groups(math, *map(boxed, ["25%", "25", "0.25"])) == [0, 0, 1]


def test_plain_answers_start_no_process_and_count_as_progress(make_grader):
    before, grader = children(), make_grader()
    answers = ["1,000", "1/2", r"5\text{ km}", "(1,2)", "x>3", "4:30", "Tuesday"]
    assert len(set(groups(grader, *map(boxed, answers)))) == len(answers)
    assert grade(grader, "1000", boxed("1e3")).correct
    assert children() == before
    assert grader.progress == len(answers) + 1


def test_the_parent_never_imports_sympy():
    script = (
        "import sys, rollout.grading.outputs_file; "
        "assert not {'sympy', 'ray', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_bombs_cost_only_their_own_verdicts(make_grader):
    before, grader = children(), make_grader(cpu_seconds=1)
    innocent = [rf"\sqrt{{{n * n}}}" for n in range(2, 8)]

    async def main():
        bombs = asyncio.gather(*(grader.run(grading("2", boxed(TOWER))) for _ in range(20)))
        bystanders = asyncio.ensure_future(grader.run(grading("2", *map(boxed, innocent))))
        await asyncio.sleep(0.05)
        assert (await grader.run(grading("2", "#### 2")))[0].correct
        assert not bombs.done()
        assert {one[0][2:4] for one in await bombs} == {("timeout", None)}
        assert [one.verdict for one in await bystanders] == ["correct"] + ["wrong"] * 5
        pool = children() - before
        outputs = [Output(boxed(answer)) for answer in [TOWER, *innocent, "2", TOWER]]
        grouped = await grader.run(GroupRequest(tuple(outputs)))
        assert [one.group for one in grouped] == [0, 1, 2, 3, 4, 5, 6, 1, 0]
        assert len(pool) == 2
        assert children() - before == pool, "the bomb went off again"

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, main()).result()
    asyncio.run(grader.close())
    assert children() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "bomb",
    [
        *(
            TOWER,
            "(10^{10})!",
            "1e999999999",
            "10^{10^{10}}",
            "999999999!",
            "2^{2^{2^{2^{2^{2}}}}}",
        ),
        *(r"\binom{10^{12}}{10^{9}}", "((9!)!)!", f"(1, {TOWER})", f"x = {TOWER}", "x^{10^{12}}"),
        *(r"\sum_{k=1}^{10^{12}} \sin(k!)", "e^{e^{e^{e^{e^{e}}}}}", "(x+1)^{999999}"),
    ],
)
def test_a_bomb_ends_within_five_seconds_and_is_never_correct(math, bomb):
    assert grade(math, "2", boxed(rf"\sqrt{{4}} + 0 \cdot {len(bomb)}")).correct
    gold = "(1, 7)" if "," in bomb else "7"
    start = time.monotonic()
    assert grade(math, gold, boxed(bomb)).verdict in ("timeout", "wrong")
    assert time.monotonic() - start < 5


def test_cancelling_one_request_spares_another_that_shares_its_comparison(math):
    async def main():
        request = grading("31", boxed(r"\sqrt{961}"))
        first, second = (asyncio.ensure_future(math.run(request)) for _ in range(2))
        for _ in range(3):
            await asyncio.sleep(0)
        first.cancel()
        return await second

    assert asyncio.run(main())[0].correct


def test_a_users_function_sees_the_answer_and_the_row(make_grader):
    grader = make_grader(f"{USER}:within_tolerance")
    row = '{"tolerance": 0.5}'
    assert grade(grader, "3", "#### 3.4", row=row) == Graded("3.4", "marker", "correct", True)
    assert grade(grader, "3", "#### 3.6", row=row).verdict == "wrong"
    assert grade(grader, "3", "", row=row).verdict == "wrong"
    assert groups(grader, "#### 0.5", "#### 1/2") == [0, 0]


def test_a_users_function_may_print_abstain_or_fail(make_grader, capfd):
    grader = make_grader(f"{USER}:obey")
    assert grade(grader, None, "<think>raise</think>print").correct is True
    assert grade(grader, "1", "abstain")[2:4] == ("undecided", None)
    for text, cause in [
        ("raise width", r"KeyError: 'width' \(user_graders.py, line \d+\)"),
        ("score", "returned a value of type float"),
        ("exit", "SystemExit: 3"),
        ("crash", "ended with status 3"),
    ]:
        with pytest.raises(RequestError, match=cause):
            grade(grader, "1", text)
        assert grade(grader, "1", "refuse").correct is False
    printed = capfd.readouterr()
    assert (printed.out, "more noise" in printed.err) == ("", True)


def test_limits_are_on_cpu_time_and_memory_with_a_wall_backstop(make_grader):
    grader = make_grader(f"{USER}:obey", cpu_seconds=0.1)
    assert grade(grader, "1", "sleep 0.5").verdict == "correct"
    assert grade(grader, "1", "spin").verdict == "timeout"
    assert grade(grader, "1", "sleep 60").verdict == "timeout"
    grader = make_grader(f"{USER}:obey", memory_mb=64)
    verdicts = [grade(grader, "1", f"grow {megabytes}").verdict for megabytes in (100, 1000, 10)]
    assert verdicts == ["timeout", "timeout", "correct"]


def test_a_child_killed_from_outside_changes_no_verdict(make_grader):
    before, grader = children(), make_grader(f"{USER}:obey")
    assert grade(grader, "1", "fine").correct
    [child] = children() - before
    psutil.Process(child).kill()
    assert grade(grader, "1", "fine").correct


def test_children_and_their_helpers_end_with_a_killed_parent(tmp_path):
    report = tmp_path / "pids"
    script = f"""
from rollout.config.grader import GraderConfig
from rollout.grading.grader import GraderEngine
from tests.support.grading import grade
grade(GraderEngine(GraderConfig("{USER}:obey")), "1", "report {report}")
"""
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        try:
            wait_until(report.exists)
        finally:
            parent.kill()
    wait_until(lambda: all(has_ended(int(pid)) for pid in report.read_text().split()), seconds=5)


def test_a_child_finds_modules_on_the_parents_path(make_grader, tmp_path, monkeypatch):
    (tmp_path / "my_grader.py").write_text("def grade(attempt):\n    return attempt.finished\n")
    with pytest.raises(UsageError, match="cannot load"):
        grade(make_grader("my_grader:grade"), "1", "")
    monkeypatch.syspath_prepend(tmp_path)
    assert grade(make_grader("my_grader:grade"), "1", "").correct


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("maths", 'did you mean "math"'),
        ("no_such_module:grade", "cannot load"),
        (f"{USER}:missing", "cannot load"),
        (f"{USER}:os", "cannot call"),
        (f"{USER}:two_arguments", "cannot call"),
    ],
)
def test_a_bad_name_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        check_grader(GraderConfig(name))
