import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from rollout.analysis.browser import MAX_ROWS, browse
from rollout.analysis.rows import measure
from rollout.core.problem import Problem
from rollout.store.schema import Record
from rollout_jobs.cli import main
from tests.support.local import simulate
from tests.support.reports import solution, solutions, stored

HOSTILE = (
    "\"'></title></svg></style></details><script>document.body.remove()</script>"
    '<img src=x onerror="document.title=1"><!-- {{ 7 * 7 }} &lt; ]]>'
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)

    def check_inert(self):
        assert not self.tags & {"script", "img", "link", "iframe", "object"}
        for name, value in self.attributes:
            assert not name.startswith("on") and name != "src"
            assert name != "href" or value.startswith("#")


def page_of(*runs, options=()):
    assert main(["report", *(run.path for run in runs), *map(str, options)]) == 0
    return runs[0].folder.read("report.html").decode()


@pytest.fixture
def hostile(tmp_path):
    texts = {"reasoning": f"reasoning {HOSTILE}", "steps": (f"step {HOSTILE}",)}
    texts |= {"answer": HOSTILE[:100], "notes": (HOSTILE,), "origin": HOSTILE}
    samples = [solution(0, 0, 0.5, selected=True, **texts), solution((0, 1), 1, 0.1, parent=(0,))]
    problem = Problem(HOSTILE, f"problem {HOSTILE}", f"gold {HOSTILE}")
    name = '"><img src=x onerror=1>\x1b[2J[bold]'
    return stored(tmp_path / name, [Record(problem, samples)], "generator.model=<script>")


def check_text_stays_text(html):
    page = Page(html)
    page.check_inert()
    for part in ("problem", "gold", "reasoning", "step"):
        assert f"{part} {HOSTILE}" in page.texts


def test_hostile_text_stays_text_in_the_page_the_plot_and_the_terminal(hostile, tmp_path, capsys):
    check_text_stays_text(page_of(hostile, options=["--svg", tmp_path / "plot.svg"]))
    plot = ElementTree.parse(tmp_path / "plot.svg").getroot()
    assert "<img src=x onerror=1>" in plot.get("aria-label")
    printed = capsys.readouterr()
    assert "\x1b" not in printed.out + printed.err and "[bold]" in printed.out


@pytest.mark.slow
def test_chromium_shows_the_page_and_runs_none_of_its_text(hostile, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "this test needs Chromium on PATH: apt-get install chromium"
    page_of(hostile)
    shutil.copy(f"{hostile.path}/report.html", tmp_path)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom window-size=1200,1600"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={tmp_path}/profile", f"--screenshot={tmp_path}/page.png"]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", (tmp_path / "report.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    check_text_stays_text(shown.stdout)
    assert {"svg", "polyline", "table", "details"} <= Page(shown.stdout).tags
    assert (tmp_path / "page.png").stat().st_size > 30_000  # A blank page takes under 10,000.


def test_every_plot_of_a_simulated_run_says_so_and_a_tree_shows_what_was_pruned(tmp_path):
    settings = ("problems.limit=4", "verifier.engine=simulated")
    beam = simulate(tmp_path / "beam", *settings, "strategy.name=beam")
    page = Page(page_of(beam, simulate(tmp_path / "plain", *settings, "strategy.n=2")))
    page.check_inert()
    titles = [value for name, value in page.attributes if name == "aria-label"]
    plots = [title for title in titles if title != "The rows as a tree"]
    assert len(plots) == 6 and all("(simulated)" in title for title in plots)
    pruned = sum(beam.table(["pruned"])["pruned"].to_pylist())
    assert page.attributes.count(("class", "row pruned")) == pruned > 0


def test_the_browser_states_its_sample(tmp_path):
    run = stored(tmp_path, [solutions([0]) for _ in range(90)])
    html = page_of(run, options=["--problems", 7])
    assert html.count('<details class="problem') == 7
    assert "A random sample of 7 of the 90 problems" in html


def test_a_huge_problem_is_cut_down_and_keeps_its_selected_solution(tmp_path):
    long = {"steps": ("x" * 2000,) * 100, "reasoning": "y" * 100_000}
    samples = [solution(i, 0, selected=i == 299, **long if i < 9 else {}) for i in range(300)]
    measured = measure(stored(tmp_path, [samples]))
    [shown] = browse(measured, measured.problems.key)
    assert (len(shown.nodes), shown.rows, shown.nodes[-1].sample.id) == (MAX_ROWS, 300, "299")
    first = shown.nodes[0]
    assert first.steps[30].text == "[40 steps left out]" and "left out" in first.reasoning
    assert sum(len(step.text) for step in first.steps) + len(first.reasoning) < 12_000


def test_a_label_colours_a_step_before_a_score_does(tmp_path):
    steps = {"steps": ("a", "b", "c"), "step_scores": (0.9, 0.9, 0.5)}
    sample = solution(0, 0, 0.5, step_labels=[True, False, None], **steps)
    measured = measure(stored(tmp_path, [[sample]]))
    [shown] = browse(measured, measured.problems.key)
    assert [step.shade for step in shown.nodes[0].steps] == [4, 0, 2]
