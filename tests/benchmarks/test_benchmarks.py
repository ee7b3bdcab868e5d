"""Each benchmark still runs, at a tiny size. No time is judged."""

import asyncio
import importlib
import json
import re
import subprocess
import sys
from unittest import mock

import pytest

from benchmarks import adaptive, compute_optimal, quota, record_tree, report
from rollout_actors.cluster.connection import connect
from tests.support.cluster import user_environment
from tests.support.local import simulate
from tests.support.models import tiny_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with connect():
        yield


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def benchmark(capsys):
    def run(name, options):
        with mock.patch("sys.argv", [name, "--pairs=1", *options.split()]):
            importlib.import_module(f"benchmarks.{name}").main()
        return capsys.readouterr().out

    return run


def work(output):
    """Each side's amount of work."""
    found = re.findall(r"^pair 1, ([\w-]+): ([\d,]+) ", output, re.MULTILINE)
    return {side: int(amount.replace(",", "")) for side, amount in found}


def test_the_scheduler_and_the_ray_loop_generate_the_same_tokens(benchmark, cluster):
    output = benchmark("scheduler", "--problems 5 --window 16")
    assert work(output) == {"rollout": 40, "ray-loop": 40}
    ours, theirs = re.findall(r"; ([\d,]+) tokens", output)
    assert ours == theirs


def test_code(benchmark, data):
    assert work(benchmark("programs", "--limit 8")) == {"rollout": 8, "fresh": 8}


def test_a_quota_of_one_spends_a_third_of_the_tokens_on_recorded_samples(data):
    full, spent = asyncio.run(quota.tokens_of(data / "votes/aime2024_Qwen3-14B.jsonl"))
    assert full > 3 * spent


def test_session(benchmark, cluster):
    assert re.findall(r"^(\w+): first call", benchmark("session", ""), re.MULTILINE) == [
        "ray",
        "local",
    ]


def test_endpoint(benchmark, cluster):
    sides = ["rollout", "ray-data", "datatrove"]
    output = benchmark("endpoint", "--problems 2 --in-flight 4")
    assert work(output) == dict.fromkeys(sides, 16)
    assert output.count("and 4 at most") == len(sides)


def test_fleet(benchmark):
    output = benchmark("fleet", "--replicas 2 --batch 8 --problems 30")
    assert work(output)["fleet"] == work(output)["one"]
    assert "cache hits over one replica's" in output


def test_generator(benchmark, cluster, model):
    output = benchmark("generator", f"--model {model} --problems 1 --max-tokens 4")
    assert work(output) == {"rollout": 32, "bare": 32}


@pytest.mark.vllm
def test_bare_vllm(model):
    options = f"--engine vllm --model {model} --problems 1 --max-tokens 4 --pairs 1 --only bare"
    command = [sys.executable, "-m", "benchmarks.generator", *options.split()]
    environment = user_environment(VLLM_CPU_KVCACHE_SPACE="1")
    assert work(subprocess.check_output(command, env=environment, text=True)) == {"bare": 32}


def test_beam(benchmark, cluster, model):
    sides = ["rollout", "one-at-a-time", "its-hub"]
    models = f"--engine transformers --generator {model} --verifier {model}"
    output = benchmark("beam", f"{models} --problems 1 --max-tokens 4")
    assert work(output).keys() == set(sides)
    assert output.count(" verifier tokens") == len(sides)


def test_shepherd(benchmark, cluster):
    output = benchmark("shepherd", "--engine simulated --problems 2")
    assert work(output)["binary"] == work(output)["hard-binary"] == work(output)["every-step"]
    assert "agreement on inferred labels: 1.000" in output


def test_verifier(benchmark):
    assert "the scores agree" in benchmark("verifier", "--problems 1 --depth 2")


def test_a_recorded_tree_has_each_distinct_prefix_of_its_run(tmp_path):
    run = simulate(tmp_path, "problems.limit=1", "strategy.name=beam", "verifier.engine=simulated")
    [(problem, samples)] = run.records()
    [tree] = record_tree.shapes(run, lambda text: len(text.split()))
    assert tree["problem"] == len(problem.text.split())
    assert sum(map(len, tree["rounds"])) == len({sample.steps for sample in samples})
    assert {parent for parent, _ in tree["rounds"][0]} == {0}


def test_report(monkeypatch, capsys):
    monkeypatch.setattr(report, "SIZES", (100, 1000))
    monkeypatch.setattr("sys.argv", ["report"])
    report.main()
    assert "| 1,000 | 10 |" in capsys.readouterr().out


def test_grading(benchmark, tmp_path):
    path = tmp_path / "answers.jsonl"
    path.write_text(json.dumps({"gold": "4", "output": "#### 4", "correct": True}))
    assert benchmark("grading", f"--file {path}").count("0 disagree") == 2


def test_scale():
    command = [sys.executable, "-m", "benchmarks.scale", "10"]
    output = subprocess.check_output(command, env=user_environment(), text=True)
    assert "Status of 110 problems" in output


def test_adaptive(monkeypatch, capsys, tmp_path):
    row = {"gold_answer": "4", "all_answers": [["4", 10]] * 80}
    (tmp_path / "votes").mkdir()
    for model in "ab":
        (tmp_path / "votes" / f"math500_{model}.jsonl").write_text(json.dumps(row))
    monkeypatch.setenv("ROLLOUT_TEST_DATA", str(tmp_path))
    monkeypatch.setattr(adaptive, "SETS", {"math500": 2})
    adaptive.main()
    assert re.search(r"all 2 files +40 +100\.00 +\+0\.00 +\+0\.00", capsys.readouterr().out)


def test_compute_optimal(monkeypatch, capsys, cluster, tmp_path):
    monkeypatch.setitem(compute_optimal.COMMON["problems"], "limit", 20)
    monkeypatch.setattr(compute_optimal, "BUDGETS", (4,))
    compute_optimal.main("votes", str(tmp_path))
    assert re.search(r"in hindsight\n +4 +[\d.]+%", capsys.readouterr().out)
