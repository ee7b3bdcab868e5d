"""Rows hold the ids that the model read and wrote, with their log-probabilities."""

import pickle
import re
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from rollout.core.generation import Completion
from rollout.core.outcome import Task
from rollout.core.token_data import TokenData
from rollout.engines.simulated_tokens import END_ID, logprobs_of, word_id
from rollout.runs.rescore import prepare_revisit
from rollout.store import writer
from rollout.store.run import Run
from rollout.store.schema import to_table
from rollout.store.sizes import task_bytes
from rollout.store.token_columns import TOKEN_COLUMNS
from tests.support.exports import exported
from tests.support.local import execute, rows, simulate

ON = ("generator.logprobs=2", "problems.limit=2")
SCORED = "verifier.engine=simulated"
OMEGA = ("strategy.name=shepherd", "strategy.search=omega", "strategy.skip_uniform=false")
LONG = (
    *("strategy.name=lookahead", "strategy.n=2", "strategy.width=2", "strategy.depth=100", SCORED),
    *("steps.reasoning=true", "generator.simulation.thinking_tokens=900", "problems.limit=1"),
)


def ids_of(text):
    return [word_id(word) for word in re.findall(r"\S+\s*|\s+", text)]


def spells(ids, text):
    """Whether the ids are those of pieces that make up the text."""
    start = 0
    for token in ids:
        ends = range(start + 1, min(start + 40, len(text)) + 1)
        start = next((end for end in ends if word_id(text[start:end]) == token), len(text) + 1)
    return start == len(text)


def with_outputs(run):
    samples = [sample for _, samples in run.records() for sample in samples]
    return zip(run.table().to_pylist(), samples, strict=True)


def check_values(row):
    """A simulated value depends on the token and its place. Gives how many tokens have none."""
    columns = [row[name] for name in ("token_ids", "logprobs", "top_token_ids", "top_logprobs")]
    places = enumerate(zip(*columns, strict=True), len(row["prompt_token_ids"]))
    for place, (token, value, top_ids, top) in places:
        if value is None:
            assert top_ids == top == [None, None]
            continue
        expected = logprobs_of(token, place, 2)
        assert top_ids == expected.top_ids
        assert max(abs(value - expected.sampled), abs(top[1] - expected.top[1])) < 1e-5
    return row["logprobs"].count(None)


def check(run):
    for row, sample in with_outputs(run):
        ids = row["token_ids"]
        assert (ids[-1] == END_ID) == (row["finish_reason"] == "stop")
        assert spells(filter(END_ID.__ne__, ids), sample.output)
        assert check_values(row) == int(row["thinking_cut"])


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("long"), *ON, *LONG)


def stored(run):
    return pq.read_table(f"{run.path.removeprefix('file://')}/samples")


@pytest.mark.parametrize(
    "settings",
    [
        ("strategy.n=3", "generator.max_tokens=25"),
        ("generator.simulation.thinking_tokens=50", "generator.thinking_tokens=20"),
        ("strategy.name=beam", "strategy.n=4", SCORED, "generator.simulation.thinking_tokens=9"),
        ("strategy.name=lookahead", "strategy.n=4", "strategy.k=2", SCORED),
        ("strategy.name=revision", "strategy.n=3"),
        OMEGA,
    ],
    ids=["whole", "forced", "beam", "lookahead", "revision", "rollouts"],
)
def test_each_row_has_the_tokens_of_its_whole_output(tmp_path, settings):
    run = simulate(tmp_path, *ON, *settings)
    check(run)
    prompts = {(str(row["prompt"]), str(row["prompt_token_ids"])) for row in rows(run)}
    assert len(prompts) == len(dict(prompts)) == len({ids for _, ids in prompts})


def test_a_long_search_stores_each_token_once(long):
    check(long)
    whole, files = long.table(), stored(long)
    assert files["token_ids"].null_count > len(files) / 2
    assert files.nbytes < whole.select(list(TOKEN_COLUMNS)).nbytes / 2
    assert to_table(list(long.records())) == whole
    for column in TOKEN_COLUMNS:
        assert long.table([column]) == whole.select([column])
    assert not any(s.token_data for _, samples in long.records(["text"]) for s in samples)


def test_they_count_in_the_bounds_on_memory(long):
    [record] = long.records()
    task = Task(record.problem, stored=record.samples)
    sent, held, waiting = len(pickle.dumps(task)), task_bytes(task), writer._size(record, True)
    for sample in record.samples:
        sample.token_data = None
    size = sent - len(pickle.dumps(task))
    assert held - task_bytes(task) == pytest.approx(size, rel=0.1)
    assert waiting - writer._size(record, True) == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize("stage", ["score", "grade"])
def test_scoring_and_grading_keep_them(long, tmp_path, stage):
    settings = {"verifier": {"engine": "simulated"}} if stage == "score" else {}
    assert execute(prepare_revisit(long, stage, {"output": str(tmp_path), **settings})) is None
    assert Run(tmp_path).table(list(TOKEN_COLUMNS)) == long.table(list(TOKEN_COLUMNS))
    assert stored(Run(tmp_path))["token_ids"].null_count == stored(long)["token_ids"].null_count


def test_reuse_keeps_them(tmp_path):
    first = simulate(tmp_path / "first", *ON, "strategy.n=2")
    run = simulate(tmp_path / "more", *ON, "strategy.n=3", f"reuse={first.path}")
    assert run.status().reused_tokens == first.status().generated_tokens
    check(run)


@pytest.mark.parametrize(
    ("strategy", "stop", "rest"),
    [
        ("best_of_n", "=", "= "),
        ("beam", "answer", "answer "),
        ("best_of_n", r"\n\nThus", "\n\nThus "),
        ("beam", r"\n\nThus", "\n\n"),  # It begins in one request, and ends in the next.
    ],
)
def test_a_stop_string_stays_in_the_tokens_and_nothing_after_it(tmp_path, strategy, stop, rest):
    settings = (f"strategy.name={strategy}", "strategy.n=8", SCORED, f'generator.stop=["{stop}"]')
    run = simulate(tmp_path, *ON, *settings, "problems.limit=6")
    ended = [row for row in rows(run) if row["kind"] == "solution"]
    stopped = [row for row in ended if row["token_ids"][-1] != END_ID]
    assert stopped
    for row in stopped:
        assert row["token_ids"] == ids_of(row["text"] + rest)
        assert check_values(row) == 0


def test_a_hinted_sample_has_none(tmp_path):
    run = simulate(tmp_path, *ON, "strategy.name=star", "generator.simulation.step_error=1")
    assert {row["origin"] for row in rows(run)} == {"sample", "hinted"}
    for row in rows(run):
        assert {row[name] is None for name in TOKEN_COLUMNS} == {row["origin"] == "hinted"}


async def edits(ctx, cfg):
    edited, untouched = await ctx.sample(2)
    edited.text += " Or so."
    [step] = await ctx.extend(ctx.root, [2])
    step.prompt = ctx.conversation(f"{ctx.problem} Please.")
    await ctx.extend(step, 1)
    return [edited, untouched]


def test_what_a_strategy_changes_has_none(tmp_path):
    run = simulate(tmp_path, *ON, "problems.limit=1", f"strategy.name={__name__}:edits")
    edited, untouched, step, child = rows(run)
    assert edited["token_ids"] is step["token_ids"] is None
    assert check_values(untouched) == 0
    assert check_values(child) == len(ids_of(step["text"])) < len(child["token_ids"])


def test_another_models_prefix_has_ids_and_no_values(tmp_path):
    run = simulate(tmp_path, *ON, *OMEGA, "completer.model=other")
    rollouts = [(row, s) for row, s in with_outputs(run) if s.origin == "rollout"]
    assert rollouts
    for row, sample in rollouts:
        prefix = "".join(f"{step}\n\n" for step in sample.steps[: sample.position[1]])
        assert row["token_ids"] == [*ids_of(sample.output), END_ID]
        assert check_values(row) == len(ids_of(prefix))


def test_they_are_null_when_off_and_the_top_only_if_asked(tmp_path):
    off = simulate(tmp_path / "off", "problems.limit=1")
    assert not any(map(off.has, TOKEN_COLUMNS))
    plain = simulate(tmp_path / "plain", "problems.limit=1", "generator.logprobs=0")
    assert list(filter(plain.has, TOKEN_COLUMNS)) == ["prompt_token_ids", "token_ids", "logprobs"]


def test_values_that_do_not_line_up_are_not_stored():
    good = Completion("a", "stop", 1, 2, prompt_ids=bytes(4), token_ids=bytes(8), logprobs=bytes(8))
    assert TokenData.of(good)
    for name in ("prompt_ids", "token_ids", "logprobs", "top_ids", "top_logprobs", "ids"):
        assert TokenData.of(replace(good, **{name: b"abc"})) is None


def test_an_export_keeps_them(long, tmp_path):
    kept, _ = exported(long, tmp_path, "sft", keep=("sample_id", *TOKEN_COLUMNS), select="all")
    by_id = {row["sample_id"]: row for row in rows(long)}
    assert kept
    for row in kept:
        assert all(row[name] == by_id[row["sample_id"]][name] for name in TOKEN_COLUMNS)
