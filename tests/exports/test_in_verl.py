"""The `verl` format, against verl's own code. `make .tools/verl/.installed` fetches its wheel."""

import importlib
import os
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollout.core.messages import Message
from rollout.errors import UsageError
from rollout.exports.verl_matching import spelling
from rollout.exports.verl_reward import compute_score
from tests.support.exports import exported, said
from tests.support.reports import imported, stored, write_rows

SPELLINGS = [
    *(("025", "25"), ("$\\frac{1}{2}$", "\\frac{1}{2}"), ("1000", "1,000"), ("18", "18.00")),
    *(("B", "\\text{B}"), ("0.25", "\\frac{1}{4}"), ("Add them.\n#### 72", "72")),
]


@pytest.fixture(scope="module")
def verl():
    """Imports a module from verl's wheel, without the packages above it, which need a GPU stack."""
    folder = os.environ.get("ROLLOUT_TEST_VERL") or Path(__file__).parents[2] / ".tools/verl"
    wheel = next(Path(folder).glob("verl-*.whl"), None) or pytest.skip("verl's wheel is absent")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("verl", "verl.utils"):
            patch.setitem(sys.modules, name, package := ModuleType(name))
            package.__path__ = [str(wheel / name.replace(".", "/"))]
        yield lambda name: importlib.import_module(f"verl.utils.{name}")


def boxed(answer):
    return f"So it is $\\boxed{{{answer}}}$."


def run_of(tmp_path, problems, *settings):
    """Each problem is a gold, and the answers to it."""
    rows = [
        {"problem": f"Box {i} in \\boxed{{}}.", "answer": gold, "completions": [*map(boxed, given)]}
        for i, (gold, *given) in enumerate(problems)
    ]
    return imported(write_rows(tmp_path / "in.jsonl", rows), tmp_path / "run", *settings)


def reward(function, row, text):
    truth, info = row["reward_model"]["ground_truth"], row["extra_info"]
    return function(
        data_source=row["data_source"], solution_str=text, ground_truth=truth, extra_info=info
    )


def number(row):
    return int(row["prompt"][0]["content"].split()[1])


@pytest.mark.slow
def test_verls_default_reward_agrees_with_every_verdict(verl, tmp_path):
    problems = [(gold, right, right, "77") for gold, right in SPELLINGS]
    problems += [("1/2", "\\dfrac12", "0.5", "77"), ("18", "18", "18.00", "77")]
    rows, summary = exported(run_of(tmp_path, problems), tmp_path / "out", "verl")
    assert sorted(map(number, rows)) == list(range(len(problems) - 1))
    assert "1 problem: verl's reward would miss a right" in "".join(summary.filters())
    default = verl("reward_score").default_compute_score
    for row in rows:
        assert [reward(default, row, boxed(a)) for a in problems[number(row)][1:]] == [1, 1, 0]


@pytest.mark.slow
def test_a_gold_that_was_never_reached_is_written_as_a_model_would_box_it(verl, tmp_path):
    pairs = [SPELLINGS[0], SPELLINGS[1], SPELLINGS[-1]]
    run = run_of(tmp_path, [(gold, "77") for gold, _ in pairs])
    rows, _ = exported(run, tmp_path / "out", "verl", min_pass_rate=0)
    default = verl("reward_score").default_compute_score
    assert [reward(default, row, boxed(pairs[number(row)][1])) for row in rows] == [1, 1, 1]


PIECES = [*"0125/.-=x ,", "0.5", "\\frac", "\\dfrac", "{1}", "{2}", "\\sqrt", "\\text{ cm}", "\\%"]
PIECES += ["\\left(", "\\right)", "^\\circ", "\\$", "\\!", "\\\\"]


@pytest.mark.slow
@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_answers_with_one_spelling_are_equal_to_verl(verl, answer):
    assert verl("reward_score.math_reward").is_equiv(answer, spelling(answer))


@pytest.mark.slow
def test_verl_stops_without_our_reward_and_loads_it_by_the_settings_given(verl, tmp_path):
    run = run_of(tmp_path, [("18", "18", "77")])
    [row], summary = exported(run, tmp_path / "out", "verl", data_source="rollout")
    with pytest.raises(NotImplementedError):
        reward(verl("reward_score").default_compute_score, row, boxed(18))
    given = dict(word.split("=") for word in shlex.split(summary.trainer_settings)[1:])
    path, name = (given[f"reward.custom_reward_function.{key}"] for key in ("path", "name"))
    assert reward(verl("import_utils").load_extern_object(path, name), row, boxed("18.00")) == 1


def test_our_reward_takes_every_spelling_from_any_thread(tmp_path):
    run = run_of(tmp_path, [(gold, right, "77") for gold, right in SPELLINGS])
    rows, _ = exported(run, tmp_path / "out", "verl", data_source="rollout")

    def rewards(row):
        texts = (boxed(SPELLINGS[number(row)][1]), boxed(77), "", "and next we try 25")
        return [reward(compute_score, row, text) for text in texts]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(rewards, rows)) == [[1, 0, 0, 0]] * len(SPELLINGS)


def test_a_grader_that_compares_no_gold_needs_our_reward(tmp_path):
    row = {"problem": "1 2 3 4", "completions": ["Answer: 1*2*3*4 = 24", "Answer: 1+2+3+4 = 24"]}
    file = write_rows(tmp_path / "in.jsonl", [row])
    run = imported(file, tmp_path / "run", "grader.name=game24")
    with pytest.raises(UsageError, match="--data-source rollout"):
        exported(run, tmp_path / "out", "verl")
    [row], _ = exported(run, tmp_path / "out", "verl", data_source="rollout")
    assert reward(compute_score, row, "Answer: (1+2+3)*4 = 24") == 1


def test_the_settings_hold_the_lengths_and_the_template_options(tmp_path):
    fields = {"prompt": (Message("user", "\\boxed " * 500),), "prompt_tokens": 700}
    samples = [said(i, str(i), i == 0, length_tokens=3000, **fields) for i in range(2)]
    options = "generator.template_options={enable_thinking: false, effort: 'very low'}"
    _, summary = exported(stored(tmp_path / "run", [samples], options), tmp_path / "out", "verl")
    assert set(shlex.split(summary.trainer_settings)[1:]) == {
        *("data.max_prompt_length=1024", "data.max_response_length=4096"),
        "+data.apply_chat_template_kwargs.enable_thinking=false",
        '+data.apply_chat_template_kwargs.effort="very low"',
    }
    assert summary.trainer_settings in (tmp_path / "out/README.md").read_text()
