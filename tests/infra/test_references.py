"""Whatever the cloud files and their manual name must exist in the product."""

import json
import re
import shlex

import promql_parser
import pytest

from rollout.config.settings import read_settings
from rollout.loading.load import load
from rollout_actors.cluster.metrics import POOL_METRICS, RUN_METRICS, TOKEN_RATE
from rollout_jobs.cli import parse
from tests.support.cluster import ROOT

MANUAL = (ROOT / "docs/cluster.md").read_text()
LABELS = {f"ray_{name}": {"run"} for name in RUN_METRICS}
LABELS |= {f"ray_{name}": {"run", "pool"} for name in (*POOL_METRICS, TOKEN_RATE)}


def selector(expression):
    while not isinstance(expression, promql_parser.VectorSelector):
        if isinstance(expression, promql_parser.Call):
            [expression] = expression.args
        else:
            expression = getattr(expression, "vector_selector", None) or expression.expr
    return expression


def test_the_dashboard_shows_every_metric_by_its_real_labels():
    dashboard, shown = json.loads((ROOT / "infra/grafana.json").read_text()), set()
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        query = promql_parser.parse(target["expr"])
        metric, groups = selector(query), set(query.modifier.labels)
        assert groups | {match.name for match in metric.matchers.matchers} <= LABELS[metric.name]
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) == groups
        shown.add(metric.name)
    assert shown == LABELS.keys()
    variable = dashboard["templating"]["list"][-1]["query"]
    name, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    assert label in LABELS[name]


def test_the_manual_lists_every_metric():
    section = MANUAL.partition("## Metrics")[2].partition("\n## ")[0]
    rows = [line.split("|")[2] for line in section.splitlines() if line.startswith("| `")]
    assert {f"ray_rollout_{name}" for name in re.findall(r"`(\w+)`", "".join(rows))} == set(LABELS)


@pytest.mark.parametrize("source", ["manual", "recipe", "rayjob"])
def test_commands_parse_and_their_settings_load(source, infra, monkeypatch):
    monkeypatch.chdir(ROOT)
    entrypoint = infra("kuberay/job.yaml")["spec"]["entrypoint"]
    text = {
        "manual": re.sub(r"sbatch .*job\.sbatch", "rollout", MANUAL),
        "recipe": (ROOT / "configs/reasoning_32b.yaml").read_text().replace("#", ""),
        "rayjob": entrypoint.partition("' sh ")[2].replace("/opt/rollout/", ""),
    }[source]
    commands = re.findall(r"^ *rollout (.+)", text.replace("\\\n", ""), re.MULTILINE)
    assert commands
    for command in commands:
        options = parse(shlex.split(command))
        options = parse(options.command) if hasattr(options, "command") else options
        load(read_settings(getattr(options, "settings", [])))


def test_the_manual_names_every_file_and_no_other():
    named = set(re.findall(r"infra/[\w/-]+\.\w+|infra/Dockerfile", MANUAL))
    assert named == {str(p.relative_to(ROOT)) for p in ROOT.glob("infra/**/*") if p.is_file()}
