import json
import math

import pytest
import torch
import transformers
from safetensors.torch import load_file

from rollout.base.locations import locate
from rollout.config.generator import GeneratorConfig
from rollout.config.verifier import VerifierConfig
from rollout.engines import resolve_generator
from rollout.errors import RunStopped, UsageError
from rollout.training import losses
from rollout.training.output import TrainingOutput
from rollout.training.probe import fit_head
from rollout.verifiers import resolve_verifier
from tests.support.reports import write_rows
from tests.support.toy import byte_model, train_here
from tests.support.verifiers import scores_of

QUICKLY = ("training.learning_rate=0.003", "training.batch_size=4")
TURNS = [{"prompt": f"{n}?", "completion": "ab" * n, "weight": n} for n in range(1, 9)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return byte_model(tmp_path_factory.mktemp("model"))


def scores(folder, *solutions):
    return scores_of(folder, [("Q", steps) for steps in solutions])


def assert_same_weights(first, second, tolerance=1e-4):
    first, second = (load_file(folder / "model.safetensors") for folder in (first, second))
    torch.testing.assert_close(first, second, atol=tolerance, rtol=0)


@pytest.mark.parametrize("lora", [[], ["training.lora_rank=4", "training.learning_rate=0.01"]])
def test_a_trained_verifier_scores_by_its_path_alone(model, tmp_path, lora):
    row = {"prompt": "Q", "completions": ["a", "b"], "labels": [True, True], "values": [0.8, 0.3]}
    data = write_rows(tmp_path / "rows.jsonl", [row])
    held_out = write_rows(
        tmp_path / "held.jsonl", [row | {"prompt": "R"}, row | {"values": [0, 1]}]
    )
    settings = (*QUICKLY, "labels=soft", "training.steps=80", f"validation={held_out}", *lora)
    result = train_here(tmp_path / "out", model, data, *settings)
    scored, unseen = scores_of(tmp_path / "out", [("Q", "ab"), ("R", "ab")])
    assert scored.step_scores == pytest.approx([0.8, 0.3], abs=0.02)
    assert scored.score == scored.step_scores[-1]
    pairs = zip(row["values"], unseen.step_scores, strict=True)
    loss = -sum(y * math.log(p) + (1 - y) * math.log(1 - p) for y, p in pairs) / 2
    assert result.validation_loss == pytest.approx(loss, abs=1e-4)
    saved = json.loads((tmp_path / "out/config.json").read_text())
    assert saved["architectures"] == ["LlamaForSequenceClassification"]
    assert [
        name
        for name in load_file(tmp_path / "out/model.safetensors")
        if "score" in name or "lora" in name
    ] == ["score.weight"]


def test_q_values_settle_where_the_update_puts_them(model, tmp_path):
    rows = [
        {"prompt": "Q", "completions": ["a", last], "labels": [True, last == "b"]} for last in "bc"
    ]
    settings = (*QUICKLY, "labels=q", "discount=0.8", "expectile=0.75", "training.steps=120")
    train_here(tmp_path / "out", model, write_rows(tmp_path / "rows.jsonl", rows), *settings)
    good, bad = (scored.step_scores for scored in scores(tmp_path / "out", "ab", "ac"))
    # The first step's targets are (1 + 0.8) / 2 and (1 + 0) / 2, and the higher counts 3 to 1.
    assert [good[0], good[1], bad[1]] == pytest.approx([0.8, 1, 0], abs=0.04)


def test_a_new_head_is_fitted_before_the_first_step_and_a_trained_one_is_kept(model, tmp_path):
    def rows(right):
        made = [{"prompt": f"{n}", "completion": "ab"[n % 2]} for n in range(40)]
        return write_rows(
            tmp_path / f"{right}.jsonl",
            [row | {"label": row["completion"] == right} for row in made],
        )

    barely = ("training.steps=1", "training.learning_rate=1e-9")
    train_here(tmp_path / "new", model, rows("a"), *barely)
    right, wrong = scores(tmp_path / "new", "a", "b")
    assert right.score > 0.9 and wrong.score < 0.1
    train_here(tmp_path / "again", tmp_path / "new", rows("b"), *barely)
    assert_same_weights(tmp_path / "new", tmp_path / "again")


def test_the_heads_fit_finds_true_chances_and_makes_nothing_of_noise():
    random = torch.Generator().manual_seed(0)
    states, weights = torch.randn(20_000, 50, generator=random) + 20, torch.ones(20_000)
    chances = (states[:, 0] - states[:, 1]).sigmoid()
    head = fit_head(states, torch.bernoulli(chances, generator=random), weights)
    assert ((states @ head).sigmoid() - chances).abs().mean() < 0.05
    coins = torch.bernoulli(torch.full((100,), 0.5), generator=random)
    head = fit_head(states[:100], coins, weights[:100])
    assert (states[100:] @ head).sigmoid().std() < 0.1


@pytest.mark.parametrize("tied", [True, False])
def test_an_orms_loss_adds_the_bases_own_on_right_solutions(tmp_path, tied):
    model = byte_model(tmp_path / "model", tie_word_embeddings=tied)
    rows = [{"prompt": "Q", "completion": text, "label": text == "abc"} for text in ("abc", "de")]
    data, settings = write_rows(tmp_path / "rows.jsonl", rows), ("training.steps=1", "chat=false")
    once, thrice = (
        train_here(tmp_path / f"{weight}", model, data, *settings, f"language_weight={weight}")
        for weight in (1, 3)
    )
    ids = transformers.AutoTokenizer.from_pretrained(model)(
        "Q\n\nabc", return_tensors="pt"
    ).input_ids
    labels = ids.masked_fill(torch.arange(ids.shape[1]) < ids.shape[1] - 3, -100)
    own = transformers.AutoModelForCausalLM.from_pretrained(model)(ids, labels=labels).loss.item()
    assert (thrice.losses[0] - once.losses[0]) / 2 == pytest.approx(own, abs=1e-4)


def test_a_verifier_trained_without_the_template_is_served_without_it(model, tmp_path):
    row = {"prompt": "Q", "completions": ["a"], "labels": [True]}
    data = write_rows(tmp_path / "rows.jsonl", [row])
    held_out = write_rows(tmp_path / "held.jsonl", [row | {"prompt": "R"}])
    settings = ("training.steps=1", "chat=false", f"validation={held_out}")
    result = train_here(tmp_path / "out", model, data, *settings)
    [scored] = scores_of(tmp_path / "out", [("R", "a")])
    assert result.validation_loss == pytest.approx(-math.log(scored.score), abs=1e-5)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").chat_template is None


def test_a_generator_follows_the_weights(model, tmp_path):
    rows = [{"prompt": "Q", "completion": text, "weight": w} for text, w in (("a", 3), ("b", 1))]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    train_here(tmp_path / "out", model, data, *QUICKLY, "training.steps=100")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    trained = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    chances = trained(**tokenizer("Q", return_tensors="pt")).logits[0, -1].softmax(-1)
    a, b = chances[tokenizer.convert_tokens_to_ids(["a", "b"])].tolist()
    assert a / (a + b) == pytest.approx(0.75, abs=0.03)
    assert resolve_generator(GeneratorConfig(str(tmp_path / "out"))).chat is False


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_the_loss_is_the_models_own_however_a_batch_is_divided(architecture, tmp_path, monkeypatch):
    capped = {"final_logit_softcapping": 0.3} if architecture == "gemma2" else {}
    model = byte_model(tmp_path / "model", architecture=architecture, **capped)
    data, settings = (
        write_rows(tmp_path / "rows.jsonl", TURNS),
        ("training.batch_size=8", "training.steps=3"),
    )
    whole = train_here(tmp_path / "whole", model, data, *settings)
    monkeypatch.setattr(losses, "_LOGITS_AT_ONCE", 1000)
    small = ("training.micro_batch_tokens=70", "training.gradient_checkpointing=true")
    divided = train_here(tmp_path / "divided", model, data, *settings, *small)
    assert divided.losses == pytest.approx(whole.losses, abs=1e-4)

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    plain, total, mass = transformers.AutoModelForCausalLM.from_pretrained(model), 0, 0
    for row in TURNS:
        ids = tokenizer(f"{row['prompt']}{row['completion']}<|end|>", return_tensors="pt").input_ids
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < 3, -100)
        share = row["weight"] * (ids.shape[1] - 3)
        total, mass = total + share * plain(ids, labels=labels).loss.item(), mass + share
    assert whole.losses[0] == pytest.approx(total / mass, abs=1e-4)


@pytest.mark.parametrize(("on_s3", "lora"), [(False, ["training.lora_rank=2"]), (True, [])])
def test_a_resumed_training_ends_as_an_undisturbed_one(
    model, tmp_path, request, monkeypatch, on_s3, lora
):
    def save_then_die(self, source, settings, at, earlier):
        saved = save(self, source, settings, at, earlier)
        if at.step == 3:
            raise KeyboardInterrupt
        return saved

    data, save = write_rows(tmp_path / "rows.jsonl", TURNS), TrainingOutput.save
    settings = (*QUICKLY, *lora, "training.epochs=3", "training.checkpoint_seconds=0")
    output = request.getfixturevalue("s3_url") if on_s3 else str(tmp_path / "resumed")
    filesystem, path = locate(output)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingOutput, "save", save_then_die)
        train_here(output, model, data, *settings)
    assert len(filesystem.ls(f"{path}/checkpoints")) == 1
    with pytest.raises(UsageError, match=r"holds no config\.json"):
        resolve_verifier(VerifierConfig(output))
    with pytest.raises(UsageError, match=r"training\.epochs: was 3\.0, now 4\.0"):
        train_here(output, model, data, *settings, "training.epochs=4")
    with pytest.raises(UsageError, match="data: was"):
        train_here(output, model, write_rows(tmp_path / "fewer.jsonl", TURNS[1:]), *settings)

    steps = []
    with monkeypatch.context() as patch:
        patch.setattr(
            TrainingOutput, "save", lambda *given: steps.append(given[3].step) or save(*given)
        )
        resumed = train_here(output, model, data, *settings, "training.micro_batch_tokens=40")
    assert steps == [4, 5]
    assert not [name for name in filesystem.find(path) if "checkpoint" in name]
    assert train_here(output, model, data, *settings) == resumed
    whole = train_here(tmp_path / "whole", model, data, *settings)
    assert resumed.losses == pytest.approx(whole.losses, abs=1e-4)
    filesystem.get_file(f"{path}/model.safetensors", str(tmp_path / "model.safetensors"))
    assert_same_weights(tmp_path, tmp_path / "whole")


def test_nothing_is_saved_over_a_model_or_after_a_loss_that_is_not_finite(
    model, tmp_path, monkeypatch
):
    data = write_rows(tmp_path / "rows.jsonl", TURNS)
    with pytest.raises(UsageError, match="holds a model or a run"):
        train_here(model, model, data)
    loss = losses.next_token_loss
    monkeypatch.setattr(losses, "next_token_loss", lambda *given: loss(*given) * math.nan)
    with pytest.raises(RunStopped, match="not finite at step 1"):
        train_here(tmp_path / "out", model, data, "training.checkpoint_seconds=0")
    assert not (tmp_path / "out").exists()
