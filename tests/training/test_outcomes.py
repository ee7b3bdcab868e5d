"""Training on Rollout's labels works, and on the same labels shuffled it does not."""

import random

import numpy as np
import pytest

from rollout.config.settings import read_settings
from rollout.loading.load import load_self_training
from rollout.runs.self_training import SelfTraining
from rollout.store.run import Run
from tests.support import toy
from tests.support.exports import exported
from tests.support.local import execute, run_locally
from tests.support.reports import write_rows
from tests.support.verifiers import scores_of

pytestmark = pytest.mark.slow

SEEN, UNSEEN = toy.problems()[:450], toy.problems()[450:]


@pytest.fixture(scope="module")
def sloppy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sloppy")
    settings = toy.sloppy_model(folder, SEEN)
    return folder / "model", [*settings, f"problems.path={write_rows(folder / 'seen.jsonl', SEEN)}"]


def step_auc(verifier):
    """On unseen problems, up to each solution's first wrong step, by the true rule."""
    draw, solutions, truths = random.Random(1), [], []
    for row in UNSEEN:
        steps = toy.attempt(row["problem"], draw, error=0.2)[:-1]
        right = [a == b for a, b in zip(steps, toy.right_steps(row["problem"]), strict=True)]
        count = right.index(False) + 1 if False in right else len(right)
        solutions.append((row["problem"], steps[:count]))
        truths += right[:count]
    scores = np.concatenate([scored.step_scores for scored in scores_of(verifier, solutions)])
    good, bad = scores[truths][:, None], scores[~np.array(truths)]
    return ((good > bad) + (good == bad) / 2).mean()


def test_a_prm_learns_from_shepherd_labels_and_not_from_shuffled_ones(sloppy, tmp_path):
    model, settings = sloppy
    labels = (
        "strategy.name=shepherd",
        "strategy.n=2",
        "strategy.labels=hard",
        "strategy.rollouts=4",
    )
    run = run_locally(tmp_path / "run", *settings, *labels)
    rows, _ = exported(run, tmp_path / "data", "stepwise", first_error=True)
    pool = [label for row in rows for label in row["labels"]]
    random.Random(0).shuffle(pool)
    shuffled = [row | {"labels": [pool.pop() for _ in row["labels"]]} for row in rows]
    control = write_rows(tmp_path / "shuffled.jsonl", shuffled)

    aucs = {}
    for name, data in (("labels", tmp_path / "data"), ("shuffled", control)):
        training = ("training.epochs=15", "training.learning_rate=0.002", 'separator="\\n"')
        toy.train_here(tmp_path / name, model, data, *training)
        aucs[name] = step_auc(tmp_path / name)
    print(f"step AUC on unseen problems: {aucs}")
    assert aucs["labels"] >= 0.8 > aucs["shuffled"]


def test_a_round_raises_held_out_accuracy_and_not_on_shuffled_verdicts(
    sloppy, tmp_path, monkeypatch
):
    def gain(name):
        held_out = f"validation.path={write_rows(tmp_path / 'unseen.jsonl', UNSEEN)}"
        loop = ("rounds=1", "strategy.n=2", f"output={tmp_path / name}")
        training = ("training.epochs=5", "training.learning_rate=0.001", "training.bfloat16=false")
        measure = ("evaluation.n=2", "evaluation.temperature=1")
        settings = read_settings([*sloppy[1], held_out, *loop, *training, *measure])
        base, trained = SelfTraining(load_self_training(settings), execute, toy.fit_here).run()
        print(f"held-out accuracy with {name}: {base.score:.3f}, then {trained.score:.3f}")
        return trained.score - base.score

    def shuffled_records(run, columns=None):
        found = list(records(run, columns))
        if run.path.endswith("generation"):
            samples = [sample for record in found for sample in record.samples]
            verdicts = [(sample.verdict, sample.correct) for sample in samples]
            random.Random(0).shuffle(verdicts)
            for sample, verdict in zip(samples, verdicts, strict=True):
                sample.verdict, sample.correct = verdict
        return iter(found)

    assert gain("labels") >= 0.15
    records = Run.records
    monkeypatch.setattr(Run, "records", shuffled_records)
    assert gain("shuffled") < 0.15
