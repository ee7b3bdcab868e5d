"""Each of TRL's formats takes an optimiser step in TRL's own trainer, just as it was exported."""

import json

import datasets
import pyarrow.parquet as pq
import pytest
import torch
import transformers
import trl
from trl.experimental.prm import PRMConfig, PRMTrainer

import rollout
from rollout.exports.export import export
from rollout.exports.options import ExportOptions
from tests.support.cluster import ROOT
from tests.support.exports import said
from tests.support.local import simulate
from tests.support.models import SMALL_MODEL
from tests.support.reports import stored
from tests.support.toy import PLAIN, STRIPPING, byte_model

TRAINERS = {
    "sft": (trl.SFTTrainer, trl.SFTConfig, transformers.AutoModelForCausalLM, {}),
    "dpo": (trl.DPOTrainer, trl.DPOConfig, transformers.AutoModelForCausalLM, {}),
    "kto": (trl.KTOTrainer, trl.KTOConfig, transformers.AutoModelForCausalLM, {}),
    "reward": (
        *(trl.RewardTrainer, trl.RewardConfig),
        *(transformers.AutoModelForSequenceClassification, {"num_labels": 1}),
    ),
    "prm": (PRMTrainer, PRMConfig, transformers.AutoModelForTokenClassification, {"num_labels": 2}),
}


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


def stepped(name, run, format, model, tmp_path, **options):
    """TRL's trainer, after one step that has changed the model."""
    summary = export(run, ExportOptions(format, str(tmp_path / "data"), validation=0, **options))
    data = datasets.load_dataset(str(tmp_path / "data"), cache_dir=tmp_path / "cache")["train"]
    trainer_class, config, model_class, head = TRAINERS[name]
    assert f"{config.__name__}(max_length=None)" in summary.trainer_settings
    loaded = model_class.from_pretrained(model, dtype=torch.float32, **head)
    if model == SMALL_MODEL:  # On a CPU, a step of all its layers is slow.
        loaded.requires_grad_(False).model.layers[-1].requires_grad_(True)
    trained = [parameter for parameter in loaded.parameters() if parameter.requires_grad]
    before = torch.nn.utils.parameters_to_vector(trained).detach().clone()
    arguments = {"max_steps": 1, "per_device_train_batch_size": 2, "learning_rate": 0.01}
    arguments |= {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no"}
    arguments["gradient_checkpointing"] = False
    trainer = trainer_class(
        model=loaded,
        args=config(output_dir=tmp_path / "trained", max_length=None, **arguments),
        train_dataset=data,
        processing_class=transformers.AutoTokenizer.from_pretrained(model),
    )
    assert 0 < trainer.train().training_loss < 100
    assert not torch.equal(before, torch.nn.utils.parameters_to_vector(trained))
    return trainer


@pytest.mark.parametrize(
    ("name", "format", "encoding"),
    [
        *(("sft", "sft", "jsonl"), ("sft", "revision", "parquet"), ("sft", "rise", "parquet")),
        *(("dpo", "preference", "parquet"), ("reward", "preference", "jsonl")),
        *(("kto", "unpaired", "parquet"), ("prm", "stepwise", "parquet")),
    ],
)
def test_a_format_trains(name, format, encoding, tmp_path):
    strategy = {"stepwise": "shepherd", "rise": "rise"}.get(format, "best_of_n")
    run = simulate(
        tmp_path / "run", "problems.limit=6", f"strategy.name={strategy}", "strategy.n=4"
    )
    stepped(name, run, format, byte_model(tmp_path / "model"), tmp_path, encoding=encoding)


@pytest.mark.parametrize(
    ("name", "format"), [("sft", "sft"), ("dpo", "preference"), ("kto", "unpaired")]
)
def test_reasoning_and_the_end_are_learnt_under_a_template_that_strips_them(name, format, tmp_path):
    model = byte_model(tmp_path / "model", STRIPPING)
    samples = [said(0, "7", True, reasoning="Hm."), said(1, "8", False, reasoning="Er.")]
    run = stored(tmp_path / "run", [samples], f"generator.model={model}", "generator.engine=vllm")
    trainer = stepped(name, run, format, model, tmp_path)
    decode = trainer.processing_class.decode
    turns = [{"role": "assistant", "content": "<think>Hm.</think>7"}]
    assert "Hm." not in trainer.processing_class.apply_chat_template(turns, tokenize=False)

    batch = trainer.data_collator([trainer.train_dataset[0]])
    ids = batch["input_ids"][0]
    learnt = batch["labels"][0] != -100 if name == "sft" else batch["completion_mask"][0] == 1
    assert decode(ids[~learnt]) == "<|start|><|user|>Solve it.<|end|><|assistant|><think>\n"
    assert decode(ids[learnt]) == "Hm.\n</think>\n\n7<|end|>"


@pytest.mark.parametrize(
    ("name", "format"),
    [
        *(("sft", "sft"), ("dpo", "preference"), ("reward", "preference")),
        *(("kto", "unpaired"), ("prm", "stepwise")),
    ],
)
def test_a_long_row_is_whole_under_the_setting_that_the_export_gives(name, format, tmp_path):
    long = " ".join(map(str, range(300)))  # 1,089 tokens, of a byte each.
    samples = [said(i, f"{long} is {i}", i == 0, step_labels=[i == 0]) for i in range(2)]
    run = stored(tmp_path / "run", [samples])
    trainer = stepped(name, run, format, byte_model(tmp_path / "model"), tmp_path)
    batch = trainer.data_collator([trainer.train_dataset[0]])
    assert "299 is 0" in trainer.processing_class.decode(batch["input_ids"][0])


def test_messages_carry_their_template_options_to_the_trainer(tmp_path):
    model = byte_model(tmp_path / "model", "{{ mood }}" + PLAIN)
    options = "generator.template_options.mood=calm"
    run = stored(tmp_path / "run", [[said(0, "7", True)]], options)
    trainer = stepped("sft", run, "sft", model, tmp_path, messages=True)
    assert "calm" in trainer.processing_class.decode(trainer.train_dataset[0]["input_ids"])


@pytest.mark.slow
def test_open_prompts_and_chats_train_a_real_model_in_three_ways(tmp_path):
    def solved(recipe, *settings):
        small = [f"generator.model={SMALL_MODEL}", "generator.max_tokens=16", *settings]
        with rollout.Session(ROOT / f"configs/{recipe}.yaml", *small, local=True) as session:
            return session.solve(ROOT / "configs/open_prompts.jsonl", output=tmp_path / recipe)

    def trained(name, run, format, *keep, **options):
        folder = tmp_path / f"{run.config['strategy']['n']}-{format}"
        stepped(name, run, format, SMALL_MODEL, folder, keep=("topic", *keep), **options)
        rows = pq.read_table(folder / "data/train.parquet").to_pylist()
        assert {len(row["prompt"]) > 1 for row in rows} == {False, True}, "prompts and chats"
        for row in rows:
            given = inputs[row["problem_id"]]
            asked = given["prompt"]
            asked = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
            assert (row["prompt"], row["topic"]) == (asked, given["topic"])
        return rows

    distilled = solved("distill")
    judged = solved("best_by_judge", f"verifier.model={SMALL_MODEL}")
    inputs = {problem.id: json.loads(problem.row) for problem, _ in judged.records()}
    endings = distilled.table()["finish_reason"].to_pylist()
    assert len(trained("sft", distilled, "sft")) == endings.count("stop")

    finished = {
        problem.id: scores
        for problem, samples in judged.records()
        if (scores := [s.score for s in samples if s.finish_reason == "stop"])
    }
    best = trained("sft", judged, "sft", "score")
    assert {row["problem_id"]: row["score"] for row in best} == {
        id: max(scores) for id, scores in finished.items()
    }
    # So small a judge gives all replies nearly the same score.
    pairs = trained("dpo", judged, "preference", "score", margin=0)
    assert all(row["chosen_score"] > row["rejected_score"] for row in pairs)
