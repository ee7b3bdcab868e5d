"""Scripted tokens of each reasoning family, from its chat template to an export."""

import json
from functools import cache
from pathlib import Path

import pytest

from rollout.config.generator import GeneratorConfig
from rollout.config.problems import ProblemsConfig
from rollout.config.verifier import VerifierConfig
from rollout.core.control_tokens import spelt_control
from rollout.core.generation import Completion
from rollout.core.messages import Message
from rollout.core.reasoning import dissect
from rollout.engines import resolve_generator
from rollout.engines.turn import Turn
from rollout.errors import RequestError
from rollout.models.chat import ChatTokenizer
from rollout.store.folder import Folder
from rollout.store.journal import Entry, Journal
from rollout.store.reuse import Reuse
from rollout.store.run_as_input import input_problems
from rollout.store.schema import Record
from rollout.verifiers import resolve_verifier
from rollout.verifiers.scoring import load_format
from tests.support.exports import exported
from tests.support.families import FAMILIES, Family, shipped
from tests.support.models import TURNS
from tests.support.reports import stored
from tests.support.scripted import PROBLEM, solve

GUESS = "Perhaps \\boxed{7}.\n\nLet me check."
ASKED = [Message("user", "Why?")]


class Model:
    def __init__(self, family, folder):
        self.family, self.folder = family, family.save(folder)
        self.tokenizer = ChatTokenizer(Path(self.folder))
        resolved = resolve_generator(GeneratorConfig(self.folder, engine="transformers"))
        self.settings = [
            f"generator.model={self.folder}",
            "generator.engine=transformers",
            f"generator.template_options={family.options}",
            f"generator.declared_tags={json.dumps(resolved.declared_tags)}",
        ]

    def saying(self, output):
        """A reply that goes on with `output` from the request's prefix, token by token."""

        def reply(request):
            turn = Turn(request, self.tokenizer, 100_000)
            rest = self.tokenizer.encode_markup(output.removeprefix(request.prefix.text))
            for token in [*rest, self.tokenizer.tokenizer.eos_token_id]:
                if not turn.finish:
                    turn.push(token)
            return turn.completion(None)

        return reply

    def sample(self, *outputs, settings=()):
        says = {str(index): self.saying(output) for index, output in enumerate(outputs)}
        outcome = solve(*self.settings, *settings, f"strategy.n={len(outputs)}", says=says)
        return list(outcome.rows.values())

    def store(self, path, samples):
        return stored(path, [Record(PROBLEM, samples)], *self.settings)


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return cache(lambda name: Model(FAMILIES[name], tmp_path_factory.mktemp("model")))


@pytest.fixture(params=FAMILIES)
def model(request, model_of):
    return model_of(request.param)


def test_a_box_inside_the_thinking_is_never_the_answer(model):
    family = model.family
    unclosed, wrong, silent, right = model.sample(
        family.before + GUESS,
        family.writes(GUESS, "The answer is 9."),
        family.writes(GUESS, "I do not know."),
        family.writes("Perhaps \\boxed{9}.", "The answer is 7."),
    )
    assert [row.verdict for row in (unclosed, silent)] == ["unanswered"] * 2
    assert (wrong.verdict, wrong.reasoning, wrong.steps) == ("wrong", GUESS, ("The answer is 9.",))
    assert (right.verdict, right.text) == ("correct", "The answer is 7.")


def test_the_exported_text_is_the_models(model, tmp_path):
    outputs = [
        model.family.writes(GUESS, "It is \\boxed{7}."),
        model.family.writes(f"\n {GUESS} Yes. \n\n", "\nSo \\boxed{7}.\n"),
    ]
    run = model.store(tmp_path / "run", samples := model.sample(*outputs))
    rows, _ = exported(run, tmp_path / "sft", "sft")
    assert sorted(row["completion"] for row in rows) == sorted(outputs)
    options = run.config["generator"]["template_options"]
    prompt = model.tokenizer.render(samples[0].prompt, options).ids
    assert tuple(model.tokenizer.encode_markup(rows[0]["prompt"], start=True)) == prompt


def test_reuse_and_a_later_run_get_the_models_text(model, tmp_path):
    outputs = [model.family.writes(GUESS, "So \\boxed{7}."), model.family.before + GUESS]
    run = model.store(tmp_path, samples := model.sample(*outputs))
    reused = [
        Reuse(run, run.manifest).results(PROBLEM.id)[sample.request_key] for sample in samples
    ]
    assert [(c.text, c.opened) for c in reused] == [(o, not model.family.before) for o in outputs]

    [problem] = input_problems(ProblemsConfig(str(tmp_path)), 0)
    read = [dissect(solution.text, solution.opened)[0] for solution in problem.solutions]
    assert read == [(GUESS, "So \\boxed{7}."), (GUESS, "")]
    if "plan" not in model.family.between:
        assert [solution.text for solution in problem.solutions] == outputs


def test_a_search_pauses_at_the_familys_own_closing_tag(model):
    output = model.family.writes(GUESS, "One.\n\n\\boxed{7}")
    says = dict.fromkeys(["0/0", "0/1", "0/2", "0/3", "0.0/0"], model.saying(output))
    search = ("strategy.name=beam", "strategy.n=1", "strategy.width=1")
    outcome = solve(*model.settings, *search, says=says, scores={"One.": 0.5, "\\boxed{7}": 0.5})
    assert all(len(request.sampling.stop) == 1 for request in outcome.requests.values())
    first, whole = outcome.rows.values()
    assert (first.steps, whole.steps) == (("One.",), ("One.", "\\boxed{7}"))
    assert (whole.output, whole.correct) == (output, True)


@pytest.mark.parametrize(
    ("student", "completion"),
    [
        ("qwen3.5", "Hm.\n</think>\n\n\\boxed{7}"),
        ("glm", "<think>Hm.</think>\n\\boxed{7}"),
        ("muse", FAMILIES["muse"].writes("Hm.", "\\boxed{7}")),
        ("declared", "<plan>Hm.</plan>\\boxed{7}"),
    ],
)
def test_another_model_gets_the_text_in_its_own_tags(model_of, student, completion, tmp_path):
    teacher = model_of("gpt-oss")
    run = teacher.store(
        tmp_path / "run", teacher.sample(teacher.family.writes("Hm.", "\\boxed{7}"))
    )
    rows, _ = exported(run, tmp_path / "sft", "sft", model=model_of(student).folder)
    assert [row["completion"] for row in rows] == [completion]


def test_an_answer_with_no_thinking_loses_its_channel(model_of):
    [row] = model_of("gpt-oss").sample(output := "<|channel|>final<|message|>\\boxed{7}")
    assert (row.reasoning, row.text, row.correct, row.output) == (None, "\\boxed{7}", True, output)


def test_an_unknown_special_token_gives_no_label(model_of, tmp_path):
    model = model_of("qwen3")
    odd, thought, plain = samples = model.sample(
        "[ODD]\\boxed{7}[ODD]No.", model.family.writes("[ODD]", "\\boxed{7}"), "\\boxed{7}"
    )
    assert (odd.verdict, odd.correct, odd.answer_group) == ("special_token", None, None)
    assert (odd.special_token, thought.correct, plain.correct) == ("[ODD]", True, True)

    run = model.store(tmp_path, samples)
    assert run.status().special_tokens == 1
    reused = Reuse(run, run.manifest).results(PROBLEM.id)[odd.request_key]
    assert solve("strategy.n=1", says={"0": reused}).rows["0"].verdict == "special_token"


def test_a_user_names_tags_that_the_model_does_not_declare():
    says = {"0": "<|plan|>\\boxed{7}<|done|>The answer is 9.", "1": "<|plan|>\\boxed{7}"}
    named = 'generator.reasoning_tags=["<|plan|>", "<|done|>"]'
    for settings, verdicts in (((), ["special_token"] * 2), ((named,), ["wrong", "unanswered"])):
        rows = solve("strategy.n=2", *settings, says=says).rows.values()
        assert [row.verdict for row in rows] == verdicts


@pytest.mark.parametrize(
    ("field", "tags"),
    [
        ({"open": "<|a|>", "close_pattern": r"<\|b\|>\s*"}, ["<|a|>", "<|b|>"]),
        ({"open": ["<|a|>"], "close": "<|b|>"}, ["<|a|>", "<|b|>"]),
        ({"open_pattern": r"(?=.*<b>)", "close": "<b>"}, None),
    ],
)
def test_the_tokenizer_may_declare_the_tags(field, tags, tmp_path):
    folder = Family(TURNS, "", "").save(tmp_path)
    path, declared = tmp_path / "tokenizer_config.json", {"fields": {"thinking": field}}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"response_template": declared}))
    assert resolve_generator(GeneratorConfig(folder, engine="transformers")).declared_tags == tags


@pytest.mark.parametrize("name", ["gpt-oss", "muse"])
def test_the_date_in_a_prompt_is_pinned(model_of, name):
    tokenizer = model_of(name).tokenizer
    assert "Current date: 2027-01-01" in tokenizer.render_text(ASKED)
    assert "Current date: 2030-06-30" in tokenizer.render_text(ASKED, {"today": "2030-06-30"})
    with pytest.raises(RequestError, match="YYYY-MM-DD"):
        tokenizer.render_text(ASKED, {"today": "June"})


def frame_of(folder):
    config = resolve_verifier(VerifierConfig(folder, format="judge", engine="transformers"))
    judge = load_format(config, Path(folder))
    return judge.tokenizer.decoder().decode(judge.encode("Why?", ["So."]).question)


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("qwen3", "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3.5", "assistant\n<think>\n\n</think>\n\n"),
        ("r1-distill", "><think>\n\n</think>\n\n"),
        ("nemotron", "assistant\n<think></think>"),
        ("gemma4", "<|turn>model\n"),
        ("gpt-oss", "<|start|>assistant<|channel|>final<|message|>"),
        ("muse", "<|start|>assistant to=user<|message|>"),
        ("minimax", "assistant\n<mm:think></mm:think>"),
        ("declared", "assistant\n<plan></plan>"),
    ],
)
def test_a_judge_is_read_after_its_reasoning(model_of, name, ending):
    assert frame_of(model_of(name).folder).endswith(ending)


def test_a_judge_that_opens_its_own_reasoning_is_read_after_it(tmp_path):
    template = shipped("deepseek_r1_distill").read_text()
    first_release = template.replace("<think>\\n", "")
    assert "<think>" not in first_release
    assert frame_of(Family(first_release, "", "").save(tmp_path)).endswith(
        "\uff5c><think>\n\n</think>\n\n"
    )


def test_the_journal_remembers_special_tokens(tmp_path):
    completion = Completion("[ODD]", "stop", 1, 1, controls=("[ODD]",))
    Journal(Folder(str(tmp_path))).append([Entry("p", "key", completion)])
    assert Journal(Folder(str(tmp_path))).load(bool) == {"p": {"key": completion}}


def test_gemmas_thinking_without_its_tokens_is_no_answer():
    assert spelt_control("thought\nI guess \\boxed{7}. No, wait.So there are 9.") == "<|channel>"
    assert spelt_control("I thought\nit was \\boxed{7}.") is None
