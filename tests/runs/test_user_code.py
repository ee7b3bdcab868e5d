"""A run holds the results of one version of the user's own code."""

import importlib
import pickle
import re
import shutil
import subprocess
import sys

import pytest

import rollout
from rollout.base import plugins
from rollout.base.object_version import object_version
from rollout.config.settings import read_settings
from rollout.errors import UsageError
from rollout.runs.rescore import prepare_revisit
from tests.support.local import SIMULATED, execute, prepared, rows, run_locally, simulate

MINE = """
from rollout.engines.simulated import SimulatedGenerator
from rollout.verifiers.simulated import SimulatedVerifier
from rollout.verifiers.formats.judge import Judge
import mine_helper

def grade(attempt):
    return mine_helper.VERDICT

async def strategy(ctx, cfg):
    return await ctx.sample(mine_helper.COUNT)

class Engine(SimulatedGenerator):
    pass

class Verifier(SimulatedVerifier):
    pass

class Format(Judge):
    pass
"""
HELPER = "VERDICT = True\nCOUNT = 2\n"
KINDS = {
    "grader.name": ("grader.name=mine:grade",),
    "strategy.name": ("strategy.name=mine:strategy",),
    "generator.engine": ("generator.engine=mine:Engine",),
    "verifier.engine": ("verifier.engine=mine:Verifier",),
    "verifier.format": ("verifier.engine=simulated", "verifier.format=mine:Format"),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes the user's modules. By default the next run imports them anew, as a command does."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("mine", "mine_helper"):
            sys.modules.pop(name, None)

    def write(mine=MINE, helper=HELPER, is_new_process=True):
        (tmp_path / "mine.py").write_text(mine)
        (tmp_path / "mine_helper.py").write_text(helper)
        importlib.invalidate_caches()
        if is_new_process:
            forget()

    write()
    yield write
    forget()


def refusal(start, *arguments, **options):
    """Gives the setting that accepts the edit."""
    with pytest.raises(UsageError, match="has been edited since") as error:
        start(*arguments, **options)
    return re.search(r"accept_edit=\w+", str(error.value))[0]


@pytest.mark.parametrize("key", KINDS)
def test_an_edit_is_refused_until_it_is_accepted(tmp_path, write, key):
    def go(limit, *settings):
        return simulate(tmp_path / "run", f"problems.limit={limit}", *KINDS[key], *settings)

    go(1)
    write('"""A docstring."""\n# A comment.\n' + MINE.replace("(attempt)", "(\n  attempt,\n)"))
    go(2)
    write(MINE + "EDITED = 1\n")
    accept = refusal(go, 2)
    assert refusal(go, 3) == accept
    go(3, accept)
    assert go(4).status().problems_done == 4
    write(MINE + "EDITED = 1\n", HELPER + "ALSO = 1\n")
    assert refusal(go, 5, accept) != accept
    write()
    refusal(go, 5)


def test_a_crash_is_mended_freely_while_no_row_is_finished(tmp_path, write):
    settings = (*SIMULATED, "problems.limit=3", "strategy.n=2", *KINDS["grader.name"])
    write(helper="")
    assert len(run_locally(tmp_path / "run", *settings).failures()) == 3
    write()
    status = run_locally(tmp_path / "run", *settings).status()
    assert (status.state, status.spent_tokens) == ("complete", status.generated_tokens)
    write(helper="VERDICT = False")
    refusal(run_locally, tmp_path / "run", *settings)


def test_an_engine_is_not_edited_under_its_journalled_results(tmp_path, write):
    settings = (*SIMULATED, "problems.limit=1", *KINDS["grader.name"], *KINDS["generator.engine"])
    write(helper="")
    run_locally(tmp_path / "run", *settings)
    write()
    refusal(run_locally, tmp_path / "run", *settings)


def test_a_run_with_no_record_resumes_and_then_has_one(tmp_path, write, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr("rollout.runs.prepare.pin_code", lambda config, stage: (config, {}))
        simulate(tmp_path / "run", "problems.limit=1", *KINDS["grader.name"])
    write(MINE + "EDITED = 1\n")
    simulate(tmp_path / "run", "problems.limit=2", *KINDS["grader.name"])
    write()
    refusal(simulate, tmp_path / "run", "problems.limit=3", *KINDS["grader.name"])


def test_a_moved_module_and_a_function_given_as_itself_are_no_edit(tmp_path, write):
    simulate(tmp_path / "run", "problems.limit=1", *KINDS["grader.name"])
    (tmp_path / "moved").mkdir()
    for name in ("mine.py", "mine_helper.py"):
        shutil.move(tmp_path / name, tmp_path / "moved")
    script = (
        "import mine, rollout\n"
        f"with rollout.Session(*{SIMULATED}, local=True, grader=mine.grade) as session:\n"
        "    run = session.solve(None, 'problems.limit=2', output='../run')\n"
        "assert run.status().problems_done == 2"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "moved", check=True)


def test_no_process_loads_code_that_was_edited_in_mid_run(tmp_path, write):
    job = prepared(tmp_path / "run", *SIMULATED, "problems.limit=2", *KINDS["grader.name"])
    sent = pickle.dumps(job.config.grader.name)
    write(helper="VERDICT = False")
    with pytest.raises(UsageError, match="mine_helper was edited while it was in use"):
        plugins.load("grader.name", pickle.loads(sent))


def test_a_module_that_was_edited_and_not_reloaded_is_refused(tmp_path, write):
    simulate(tmp_path / "a", "problems.limit=1", *KINDS["grader.name"])
    write(helper="VERDICT = False", is_new_process=False)
    with pytest.raises(UsageError, match="edited while it was in use"):
        simulate(tmp_path / "b", "problems.limit=1", *KINDS["grader.name"])
    importlib.reload(sys.modules["mine_helper"])
    run = simulate(tmp_path / "b", "problems.limit=1", *KINDS["grader.name"])
    assert {row["correct"] for row in rows(run)} == {False}


def test_reuse_takes_nothing_from_an_edited_engine(tmp_path, write):
    for key in ("generator.engine", "verifier.engine"):
        simulate(tmp_path / key, "problems.limit=1", *KINDS[key])
    write(MINE + "EDITED = 1\n")
    with pytest.raises(UsageError, match=r"generator\.engine has been edited"):
        simulate(tmp_path / "a", *KINDS["generator.engine"], f"reuse={tmp_path}/generator.engine")
    reuse = f"reuse={tmp_path}/verifier.engine"
    status = simulate(tmp_path / "b", "problems.limit=1", *KINDS["verifier.engine"], reuse).status()
    assert status.spent_tokens == 0 < sum(status.replica_requests["verifier"])


def test_grading_again_with_an_edited_grader_drops_its_old_step_labels(tmp_path, write):
    labels = ("strategy.name=shepherd", "strategy.n=1", "strategy.rollouts=1", "problems.limit=2")
    old = simulate(tmp_path / "old", *labels, *KINDS["grader.name"])

    def grade(name, *settings):
        given = read_settings([f"output={tmp_path / name}", *settings])
        execute(prepare_revisit(old, "grade", given))
        return rollout.open(tmp_path / name)

    assert grade("same", "problems.limit=1").has("step_labels")
    write(helper="VERDICT = False")
    assert not grade("edited").has("step_labels")
    assert grade("same", refusal(grade, "same")).status().problems_done == 2


CELL = """
import dataclasses, functools, re
LIMIT, WORDS, calls, seen = 3, {"yes": [1]}, 0, []
PATTERN = re.compile("a+")

@dataclasses.dataclass
class Rule:
    slack: float = 0.5
    @classmethod
    def name(cls):
        return "rule"

@functools.cache
def helper(text):
    return len(text) > LIMIT

def make(factor):
    def grade(attempt, strict=True):
        global calls
        calls += 1
        seen.append(attempt)
        if attempt in {"x", "y"}:
            return None
        return helper("text") and bool([WORDS, PATTERN, Rule(), factor])
    return grade

grade = make(2)
"""


def cell(source):
    notebook = {"__name__": "__main__"}
    exec(source, notebook)
    return notebook["grade"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("> LIMIT", ">= LIMIT"),
        ("= 3,", "= 4,"),
        ("[1]", "[2]"),
        ("a+", "b+"),
        ("0.5", "0.6"),
        ('"rule"', '"other"'),
        ("make(2)", "make(3)"),
        ("strict=True", "strict=False"),
        ('"y"}', '"z"}'),
        ("return None", "return False"),
    ],
)
def test_a_notebooks_function_changes_with_all_that_it_uses(old, new):
    assert object_version(cell(CELL)) != object_version(cell(CELL.replace(old, new)))


def test_a_notebooks_function_is_the_same_after_running_and_in_another_process():
    grade = cell(CELL)
    before = object_version(grade)
    grade("attempt")
    assert object_version(grade) == before
    commented = CELL.replace(
        "        global", '        """Doc."""\n\n        # Why.\n        global'
    )
    script = f"{commented}\nfrom rollout.base.object_version import *\nprint(object_version(grade))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == before


STATEFUL = """
import numpy
SETTINGS, CACHE, WEIGHTS = {"slack": [1]}, {"hits": {}}, numpy.zeros(2)

class Counting:
    def __init__(self):
        self.calls = 0
    def count(self):
        self.calls += 1

class Plain:
    def __init__(self):
        self.slack = 1

counting, plain = Counting(), Plain()

def cached():
    return len(CACHE["hits"])

def grade(attempt):
    counting.count()
    found = cached()
    CACHE["hits"][attempt] = SETTINGS["slack"][0] + plain.slack + WEIGHTS[0]
    return found > 0
"""


@pytest.mark.parametrize("change", ["SETTINGS['slack'][0] = 2", "plain.slack = 2", "WEIGHTS += 1"])
def test_a_change_in_place_is_an_edit_unless_the_code_makes_it(change):
    grade = cell(STATEFUL)
    before = object_version(grade)
    grade("attempt")
    assert object_version(grade) == before == object_version(cell(STATEFUL))
    exec(change, grade.__globals__)
    assert object_version(grade) != before


def test_a_session_refuses_a_redefined_function(tmp_path):
    with rollout.Session(*SIMULATED, "strategy.n=1", local=True) as session:

        def solve(source, limit, *settings):
            limited = f"problems.limit={limit}"
            return session.solve(None, limited, *settings, grader=cell(source), output=tmp_path)

        first = "def grade(attempt):\n    return True"
        solve(first, 1)
        solve(first, 2)
        edited = first.replace("True", "False")
        assert solve(edited, 3, refusal(solve, edited, 3)).status().problems_done == 3
