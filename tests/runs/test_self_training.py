"""The loop's own logic: real training of a tiny model, on samples that the test scripts."""

import itertools
import json
from pathlib import Path

import pytest

from rollout.config.settings import read_settings
from rollout.core.generation import Completion
from rollout.engines.simulated import SimulatedGenerator
from rollout.errors import RunStopped, UsageError
from rollout.loading.load import load_self_training
from rollout.problems.rows import read_rows
from rollout.runs.self_training import SelfTraining, _with_prompts_as_begun
from rollout.store.run import Run
from rollout.training.rounds import best
from rollout_jobs.commands.self_train import print_rounds
from tests.support import toy
from tests.support.local import execute
from tests.support.reports import write_rows


@pytest.fixture
def loop(tmp_path, monkeypatch):
    """`answers(round of the model, problem, turn)` gives each reply. The gold is always 1."""
    model = toy.byte_model(tmp_path / "base")
    rows = [{"problem": str(number), "answer": "1"} for number in range(8)]
    (tmp_path / "solve.txt").write_text("{{ problem }}")
    usual = [f"generator.model={model}", "generator.engine=transformers", "training.steps=2"]
    usual += [f"problems.path={write_rows(tmp_path / 'all.jsonl', rows)}", "training.batch_size=2"]
    usual += [f"validation.path={write_rows(tmp_path / 'held.jsonl', rows[:4])}"]
    usual += [f"prompts.solve={tmp_path / 'solve.txt'}", f"output={tmp_path / 'out'}"]

    def run(answers, *settings):
        class Scripted(SimulatedGenerator):
            def __init__(self, config, *_):
                super().__init__(config)
                self.round = int(config.model.partition("round-")[2][:1] or 0)

            async def run(self, request):
                turn, problem = len(request.messages) // 2, int(request.messages[0].content[0])
                return Completion(f"\\boxed{{{answers(self.round, problem, turn)}}}", "stop", 1, 1)

        monkeypatch.setattr(
            "rollout.engines.transformers.generator.TransformersGenerator", Scripted
        )
        config = load_self_training(read_settings([*usual, *settings]))
        return SelfTraining(config, execute, toy.fit_here).run()

    return run


def solving(*counts):
    """Each round's model solves this many of the held-out problems, and all of the others."""
    return lambda round, problem, turn: int(problem >= 4 - counts[round])


def test_each_round_trains_the_base_on_the_last_models_samples_until_no_gain(loop, tmp_path):
    rounds = loop(solving(1, 2, 3, 3, 4), "rounds=9", "strategy.n=2", "growth=1.5")
    assert [round.score for round in rounds] == [0.25, 0.5, 0.75, 0.75]
    assert best(rounds).model == str(tmp_path / "out/round-2/model")
    for earlier, round in itertools.pairwise(rounds):
        generation = Run(tmp_path / f"out/round-{round.round}/generation")
        assert generation.config["generator"]["model"] == earlier.model
        assert set(generation.table(["problem"])["problem"].to_pylist()) == set("4567")
        trained = json.loads(Path(round.model, "training.json").read_text())
        assert trained["settings"]["model"] == rounds[0].model
        assert (trained["steps"], round.rows, round.generated_tokens) == (round.round + 1, 4, 12)

    def only_the_fourth(round, problem, turn):
        assert round >= 3
        return 1

    more = loop(only_the_fourth, "rounds=4", "patience=2", "strategy.n=2", "growth=1.5")
    assert (more[:4], best(more).round) == (rounds, 4)
    with pytest.raises(UsageError, match=r"strategy\.n: was 2, now 3"):
        loop(None, "strategy.n=3", "growth=1.5")
    with pytest.raises(UsageError, match="problems: was"):
        loop(None, "strategy.n=2", "growth=1.5", "problems.limit=7")


def test_rest_em_draws_only_the_right_solutions_that_it_keeps(loop, tmp_path):
    rounds = loop(solving(1, 1), "rounds=1", "strategy.n=6", "per_problem=1")
    generation = Run(tmp_path / "out/round-1/generation")
    assert generation.config["strategy"]["name"] == "quota"
    assert (rounds[1].rows, generation.status().solutions) == (4, 4)


def test_rise_reports_the_oracle_apart_and_stops_by_the_vote(loop, tmp_path, capsys):
    def answers(round, problem, turn):
        return int(turn == 1 or problem == 0) if round or problem >= 4 else int(problem == 0)

    rounds = loop(answers, "method=rise", "evaluation.turns=3")
    figures = [{name: mean for name, (mean, *_) in r.validation.items()} for r in rounds]
    assert figures == [
        {"vote": 0.25, "first_turn": 0.25, "oracle_stop": 0.25},
        {"vote": 0.25, "first_turn": 0.25, "oracle_stop": 1.0},
    ]
    rows = [row.values for row in read_rows(str(tmp_path / "out/round-1/data/train.parquet"))]
    assert sorted(round(row["weight"], 2) for row in rows) == [1] * 4 + [12.18] * 4
    print_rounds(rounds, as_json=False)
    table = capsys.readouterr().out
    assert "Vote, no oracle" in table and "Oracle stop" in table and "Best: the base model" in table


def test_a_failed_training_can_be_mended_without_sampling_again(loop):
    with pytest.raises(UsageError, match="no row is left"):
        loop(solving(1), "rounds=1", "strategy.n=2", "training.max_length=4")

    def only_the_trained_model(round, problem, turn):
        return 1 // round

    assert loop(only_the_trained_model, "rounds=1", "strategy.n=2")[1].score == 1
    with pytest.raises(UsageError, match=r"training\.steps: was 2, now 3"):
        loop(None, "strategy.n=2", "training.steps=3")


def test_a_round_with_no_right_sample_says_so(loop):
    with pytest.raises(
        RunStopped, match=r"(?s)round 1 has nothing to train on.*8 solutions: wrong"
    ):
        loop(lambda *_: 0, "method=star")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["method=stra"], 'did you mean "star"'),
        (["epochs=2"], 'did you mean "training.epochs"'),
        (["method=rise", "strategy.name=beam"], "does not go with"),
        (["grader.name=none"], "none gives no verdicts"),
        (["budget.tokens=5"], "is for a single run"),
        (["generator.engine=simulated"], "needs a model's weights"),
        (["problems.limit=4"], "none is left to train on"),
        (["validation.gold_column=none"], "no problem with a gold to validate on"),
        (["training.max_length=99999"], "reads at most 2,048 tokens"),
    ],
)
def test_bad_settings_start_nothing(loop, tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        loop(None, *settings)
    assert not (tmp_path / "out").exists()


def test_a_resumed_loop_keeps_the_templates_that_it_began_with():
    def begun(*settings):
        config = load_self_training(read_settings(["verifier.model=a/judge", *settings]))
        stored = {"prompts.solve": "Old {{ problem }}", "verifier.prompt_text": "Old?"}
        config = _with_prompts_as_begun(config, stored)
        return config.prompts["solve"], config.verifier.prompt_text

    assert begun("grader.name=choice") == ("Old {{ problem }}", "Old?")
    assert begun("prompts.solve=mine.txt", "verifier.prompt=mine.txt") == ("mine.txt", None)
