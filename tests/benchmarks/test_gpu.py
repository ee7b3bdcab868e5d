"""The GPU benchmark's rehearsal: the whole command, with little work, on the simulated card.

Each start of vLLM takes tens of seconds. So `best-of-16` and `reasoning` are left out: they are
`shepherd`'s jobs with other settings, which test_gpu_parts.py checks.
"""

import subprocess
import sys

import pytest

from benchmarks.gpu.beam import ONE_AT_A_TIME, ONE_CACHED, WHOLE_PREFIXES
from benchmarks.gpu.sampling import BARE, ROLLOUT
from benchmarks.gpu.trial import Trial
from tests.support import card
from tests.support.cluster import ROOT, user_environment

pytestmark = pytest.mark.official


@pytest.fixture
def rehearse(tmp_path):
    def run(part):
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.gpu", part, "--small", "--folder", tmp_path],
            cwd=ROOT,
            env=user_environment(**card.environment(speed=20)),
            capture_output=True,
            text=True,
        )
        logs = "\n".join(log.read_text()[-3000:] for log in tmp_path.glob("*/*/*.log"))
        assert done.returncode == 0, f"{done.stdout}\n{done.stderr}\n{logs}"
        assert f"| {part} (small) (simulated) |" in done.stdout
        trial = Trial(tmp_path, part, small=True)
        assert not trial.scratch.exists()
        return trial, done.stdout

    return run


def test_rollout_and_bare_vllm_make_the_same_rollouts(rehearse):
    """The card's tokens follow from the prompt's ids and the seed, so equal counts show both."""
    trial, _ = rehearse("shepherd")
    [ours], [theirs] = trial.outcome("rollout").turns[ROLLOUT], trial.outcome("bare").turns[BARE]
    assert ours.work == theirs.work > 1000


def test_beam_search_runs_on_four_sides(rehearse):
    trial, table = rehearse("beam")
    sides = trial.outcome("rollout").turns | trial.outcome("bare").turns
    assert list(sides) == [ROLLOUT, BARE, WHOLE_PREFIXES, ONE_AT_A_TIME, ONE_CACHED]
    assert all(turn.work > 1000 for [turn] in sides.values())
    assert table.count(" verifier tokens") == len(sides)


def test_both_verifiers_score_and_made_up_scores_are_not_judged(rehearse):
    trial, table = rehearse("agreement")
    for engine in ("vllm", "transformers"):
        [turn] = trial.outcome(engine).turns[engine]
        assert len(set(turn.output)) == turn.work == 32
    assert "not checked" in table


def test_a_training_step_is_taken(rehearse):
    trial, table = rehearse("training")
    [step] = trial.outcome("train").turns["train"]
    assert step.work == 32
    assert 0 < step.output < 2
    assert "on the CPU" in table
