"""The manual's examples run as printed, however Rollout was installed, on a Ray of their own.

They run from a folder that has a `jobs.py` and an `actors/`, as this repository has folders of
those names. Either these hold the user's code, or they must never be run.
"""

import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from rollout.store.run import Run
from tests.support.cluster import BIN, ROOT, user_environment

pytestmark = pytest.mark.slow

# The manual has no example of an engine. This one uses only the module that it names.
ENGINE = """
from rollout.engines.contract import Completion
from rollout.errors import ContextOverflow, RequestError
from rollout.serving import Capacity


class Eleven:
    capacity = Capacity(requests=8)
    continues_prefix = False
    generated = progress = 0

    def __init__(self, config):
        pass

    async def run(self, request):
        self.generated = self.progress = self.generated + 5
        text = "Add them.\\n\\n\\\\boxed{11}"
        return Completion(text, "stop", prompt_tokens=9, generated_tokens=5)

    async def close(self):
        pass
"""
NEVER_RUN = (
    "import pathlib\npathlib.Path(__file__).with_suffix('.ran').touch()\nraise SystemExit(3)"
)


def example(page, holding):
    text = (ROOT / "docs" / page).read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return next(code for code in blocks if holding in code)


def call(*command, cwd, **variables):
    environment = user_environment(PYTHONPATH="", **variables)
    done = subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def install(requirement, folder):
    """Gives the `bin` of a new environment."""
    call(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    python = folder / "env/bin/python"
    pip = (sys.executable, "-m", "pip", "--python", python)
    call(*pip, "install", "--no-deps", requirement, cwd=folder)
    # The dependencies are borrowed. A path added this way does not bring its editable installs.
    [packages] = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    code = "import rollout as r, rollout_actors as a; print(r.__file__, a.__file__)"
    files = call(python, "-c", code, cwd=folder).split()
    assert all(Path(file).is_relative_to(packages) for file in files)
    return python.parent


@pytest.fixture(scope="module")
def wheel_file(tmp_path_factory):
    """Built from the source archive, as an index's would be."""
    folder = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--outdir", folder, ROOT, cwd=folder)
    [file] = folder.glob("*.whl")
    return file


@pytest.fixture
def editable():
    return BIN


@pytest.fixture(scope="module")
def wheel(wheel_file, tmp_path_factory):
    return install(wheel_file, tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def git(tmp_path_factory):
    return install(f"git+{ROOT.as_uri()}", tmp_path_factory.mktemp("git"))


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    from tests.support.models import tiny_model

    folder = tmp_path_factory.mktemp("model")
    tiny_model(folder)
    return folder


def beside(language_model):
    """The files and settings of a user whose `jobs.py` and `actors/` are for other work."""
    files = dict.fromkeys(("jobs.py", "actors/__init__.py", "actors/scheduler.py"), NEVER_RUN)
    files["agree.py"] = example("your-own-strategy.md", "def until_agreed")
    files["tolerant.py"] = example("grading.md", "tolerant.py")
    files["my_formats.py"] = example("verifiers.md", "class Checked")
    files["my_engines.py"] = ENGINE
    settings = ["strategy.name=agree:until_agreed", "grader.name=tolerant:grade"]
    settings += ["generator.engine=my_engines:Eleven", "verifier.format=my_formats:Checked"]
    return files, [*settings, f"verifier.model={language_model}", "verifier.engine=transformers"]


def inside(language_model):
    """Those of a user who keeps the examples in `jobs.py` and `actors/`."""
    files = {"jobs.py": example("your-own-strategy.md", "def until_agreed")}
    files["actors/tolerant.py"] = example("grading.md", "tolerant.py")
    files["actors/replica.py"] = ENGINE
    settings = ["strategy.name=jobs:until_agreed", "grader.name=actors.tolerant:grade"]
    return files, [*settings, "generator.engine=actors.replica:Eleven"]


def from_the_command(bin, settings, folder):
    call(bin / "rollout", "run", *settings, "output=runs/demo", cwd=folder)


def from_python(bin, settings, folder):
    """Then the manual's ways to read, export and report the run."""
    start = f"import rollout\nrollout.run(*{settings!r}, output='runs/demo')"
    reading = [
        example("output.md", "rollout.open"),
        example("python.md", "rollout.export"),
        example("export.md", "load_dataset"),
    ]
    (folder / "main.py").write_text("\n".join([start, *reading]))
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(folder / "cache")}
    call(bin / "python", "main.py", cwd=folder, **offline)
    assert (folder / "data/sft/train.parquet").exists() and (folder / "demo.html").exists()


def test_the_wheel_installs_only_packages_of_our_own_name(wheel_file):
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel_file).namelist()}
    packages = {name for name in tops if not name.endswith(".dist-info")}
    assert packages == {"rollout", "rollout_actors", "rollout_jobs"}


def test_a_named_recipe_runs_from_a_wheel_and_can_be_shown_reported_and_exported(wheel, tmp_path):
    def rollout(arguments):
        return call(wheel / "rollout", *arguments.split(), cwd=tmp_path)

    assert "Problems          4" in rollout("plan game24 generator.engine=simulated")
    rollout("run beam generator.engine=simulated verifier.engine=simulated")
    assert "Step 1" in rollout("show runs/beam")
    assert "as selected" in rollout("report runs/beam")
    rollout("export runs/beam --format sft --to data --messages")
    assert (tmp_path / "data/train.parquet").exists()


# Each case starts Ray. These cover every pair of an install, a way to start and a layout.
@pytest.mark.parametrize(
    ("source", "start", "layout"),
    [
        ("editable", from_python, beside),
        ("editable", from_the_command, inside),
        ("wheel", from_the_command, beside),
        ("wheel", from_python, inside),
        ("git", from_python, beside),
        ("git", from_the_command, inside),
    ],
)
def test_the_manuals_examples_run(source, start, layout, language_model, request, tmp_path):
    files, settings = layout(language_model)
    # Every answer is 11. Only the manual's grader takes that for 12, with a tolerance of 1.
    row = '{"id": "%02d", "problem": "Question %d?", "gold": 12, "tolerance": %d}\n'
    files["problems.jsonl"] = "".join(row % (n, n, n % 2) for n in range(12))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    settings += ["problems.path=problems.jsonl", "strategy.n=16", "strategy.votes=3"]
    start(request.getfixturevalue(source), settings, tmp_path)

    assert list(tmp_path.rglob("*.ran")) == []
    rows = Run(tmp_path / "runs/demo").table().sort_by("problem_id").to_pylist()
    assert [row["correct"] for row in rows] == ([False] * 3 + [True] * 3) * 6
    if layout is beside:
        assert all(len(row["step_scores"]) == 2 for row in rows)
        assert all(row["score"] == min(row["step_scores"]) for row in rows)
