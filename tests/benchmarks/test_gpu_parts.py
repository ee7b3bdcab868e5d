"""What the GPU benchmark does without vLLM: its models, its deadline and its table."""

import random
import sys
import time
from dataclasses import replace

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import beam, sampling, traces
from benchmarks.gpu.agreement import TOLERANCE, Gap
from benchmarks.gpu.models import write_model
from benchmarks.gpu.parts import PARTS
from benchmarks.gpu.process import run_until
from benchmarks.gpu.shapes import QWEN3_8B, TINY
from benchmarks.gpu.table import rows_of, table
from benchmarks.gpu.trial import Outcome, Setup, Trial
from benchmarks.gpu.vocabulary import END, SEPARATOR, WORDS, random_steps
from benchmarks.harness import WARM_UP, Timed
from rollout.runs.prepare import prepare
from rollout.store.run_as_input import input_problems
from tests.support.faults import Fleet
from tests.support.local import execute

H100 = Setup("NVIDIA H100", "vllm 0.36.0", small=False)


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Its models are narrow, but as deep as the real ones: their activations grow with depth."""
    trial = Trial(tmp_path_factory.mktemp("gpu"), "beam", small=False)
    for role in ("generator", "verifier"):
        write_model(trial.scratch / role, TINY._replace(layers=QWEN3_8B.layers), role)
    return trial


def saved(root, part, setup=H100, **outcomes):
    trial = Trial(root, part, small=False)
    trial.folder.mkdir(parents=True)
    for name, value in {"setup": setup, **outcomes}.items():
        trial.save(name, value)
    return trial


@pytest.mark.parametrize(("temperature", "step", "solution"), [(1, 40, 400), (2, 900, 2700)])
def test_a_generator_has_steps_and_solutions_of_set_lengths(trial, temperature, step, solution):
    tokenizer = AutoTokenizer.from_pretrained(trial.model("generator"))
    model = AutoModelForCausalLM.from_pretrained(trial.model("generator"))
    ids = tokenizer(SEPARATOR.join(random_steps(2, 0)), return_tensors="pt").input_ids
    with torch.no_grad():
        odds = (model(ids).logits[0].float() / temperature).softmax(-1).mean(0)
    [separator, end] = tokenizer.encode(SEPARATOR + END)
    assert 1 / odds[separator].item() == pytest.approx(step, rel=0.25)
    assert 1 / odds[end].item() == pytest.approx(solution, rel=0.25)
    assert odds[len(tokenizer) :].sum() < 1e-9


def test_what_a_generator_writes_encodes_to_the_same_ids(trial):
    tokenizer = AutoTokenizer.from_pretrained(trial.model("generator"))
    pieces = random.Random(0).choices(WORDS, k=2000)
    pieces[::40] = [SEPARATOR] * 50
    assert [tokenizer.decode(token) for token in tokenizer.encode("".join(pieces))] == pieces


@pytest.mark.parametrize(
    ("make", "requests"),
    [
        (sampling.best_of_16, 96 * 16),
        (sampling.long_reasoning, 256),
        (sampling.Shepherd, 28 * 56),
        (sampling.long_shepherd, 4 * 56),
    ],
)
def test_each_request_of_each_pair_has_its_own_seed(trial, make, requests):
    workload = make(trial)
    assert len({each.seed for pair in (0, 1) for each in workload.requests(pair)}) == 2 * requests


@pytest.mark.parametrize("make", [sampling.long_reasoning, beam.workload_of])
def test_a_warm_up_has_the_models_of_the_turns_so_that_no_turn_loads_one(trial, make):
    warm_up, turn = map(make(trial).of, (WARM_UP, 0))
    assert replace(warm_up.generator, temperature=turn.generator.temperature) == turn.generator
    assert warm_up.verifier == turn.verifier


def test_speculation_is_reported_as_not_run_on_the_simulated_card(tmp_path):
    card = Setup("Simulated card", "vllm 0.36.0", small=False)
    reason = PARTS["speculation"].why_not(Trial(tmp_path, "speculation", False), card)
    rows = rows_of(saved(tmp_path, "speculation", replace(card, skipped=reason)))
    assert [(row.side, row.result, row.failed) for row in rows] == [
        (job, "not run: needs a real GPU", False) for job in ("bare", "speculation", "fp8")
    ]


def test_both_sides_get_the_same_recorded_problems(trial, data):
    workload = traces.Recorded(trial)
    read = [(each.id, each.text) for each in input_problems(workload.of(1).problems, 0)]
    assert read == [(each.id, each.text) for each in workload.problems(1)]
    assert len(read) == 8
    assert workload.problems(0) != workload.problems(1)


@pytest.mark.parametrize("make", [sampling.Shepherd, sampling.long_shepherd])
def test_bare_vllm_gets_the_rollouts_that_a_run_makes(trial, tmp_path, make):
    workload, fleet = make(replace(trial, small=True)), Fleet(start_seconds=0)
    config = workload.of(0, {"generator": {"engine": "simulated"}})
    assert execute(prepare(replace(config, output=str(tmp_path))), fleet) is None
    [replica] = fleet.of("generator")
    ours, theirs = (
        sorted((each.seed, each.messages, each.prefix.text) for each in requests)
        for requests in (replica.seen, workload.requests(0))
    )
    assert ours == theirs


def test_turns_stop_when_the_next_would_not_fit(tmp_path):
    assert list(Trial(tmp_path, "beam", False, until=time.time() - 1).pairs()) == [0]
    assert list(Trial(tmp_path, "beam", False, until=time.time() + 60).pairs()) == [0, 1, 2]


@pytest.mark.parametrize(("ending", "status"), [("sleep 60", None), ("sleep 1; exit 3", 3)])
def test_nothing_outlives_a_job_that_hangs_or_crashes(tmp_path, ending, status):
    with (tmp_path / "log").open("w") as log:
        script = f"setsid sleep 60 & echo $!; {ending}"
        assert run_until(["sh", "-c", script], time.time() + (20 if status else 1), log) == status
    child = int((tmp_path / "log").read_text().split()[0])  # The shell may add "Killed".
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_a_part_that_runs_out_of_time_leaves_the_others_in_the_table(tmp_path, monkeypatch, capsys):
    saved(tmp_path, "shepherd", rollout=Outcome({"Rollout": [Timed(900, "tokens", 3)]}))
    (users_run := tmp_path / "beam").mkdir()
    arguments = ["beam", "training", "--seconds=0", f"--folder={tmp_path}"]
    monkeypatch.setattr(sys, "argv", ["gpu", *arguments])
    monkeypatch.setattr(command.signal, "signal", lambda *_: None)
    assert command.main() == 1
    output = capsys.readouterr().out
    assert "| shepherd | Rollout | 300 tokens/s |" in output
    assert "| beam | prepare | FAILED: out of time" in output
    assert "| training | prepare | FAILED: out of time" in output
    assert "| reasoning |  | not run |" in output
    assert users_run.exists()


def test_a_ratio_covers_the_turns_that_both_sides_finished(tmp_path):
    ours = Outcome({"Rollout": [Timed(600, "tokens", seconds) for seconds in (2, 3, 100)]})
    theirs = Outcome({"bare vLLM": [Timed(600, "tokens", 6)] * 2}, "a | b\nc")
    text = table([saved(tmp_path, "reasoning", rollout=ours, bare=theirs)])
    assert "| reasoning | bare vLLM | 100 tokens/s | 2.500 (2.000 to 3.000) | 2 |" in text
    assert r"| reasoning | bare | FAILED: a \| b c; see " in text


@pytest.mark.parametrize(
    ("card", "noise", "verdict", "failed"),
    [
        ("NVIDIA H100", 0.001, "agree", False),
        ("NVIDIA H100", 0.01, "DISAGREE", True),
        ("Simulated card", 0, "not checked", False),
        ("Simulated card", 0.01, "not checked", False),
    ],
)
def test_scores_must_agree_closely_beside_their_spread(tmp_path, card, noise, verdict, failed):
    rng = random.Random(0)
    scores = {"transformers": [rng.gauss(0.5, 0.02) for _ in range(200)]}
    scores["vllm"] = [rng.gauss(score, noise) for score in scores["transformers"]]
    outcomes = {k: Outcome({k: [Timed(200, "scores", 1, output=v)]}) for k, v in scores.items()}
    [row] = rows_of(saved(tmp_path, "agreement", replace(H100, card=card), **outcomes))
    assert (row.result.partition(":")[0], row.failed) == (verdict, failed)


@pytest.mark.parametrize("scores", [[0.5, 0.5], [0.4, float("nan")], [0.4, 1.0]])
def test_constant_or_broken_scores_never_agree(scores):
    assert Gap.between(scores, scores).relative > TOLERANCE
