import json
import random

import pytest

from rollout.core.generation import Prefix
from rollout.engines.loops import LoopWatch
from rollout.engines.turn import Turn
from rollout.models.chat import ChatTokenizer
from tests.support.engines import extended, request
from tests.support.local import rows, simulate
from tests.support.models import save_tokenizer

STUCK = ("problems.limit=3", "generator.simulation.loop_rate=1", "generator.max_tokens=900")


def cut_at(text, start=0):
    """Where the text is ended, if it comes four characters at a time."""
    watch = LoopWatch(text[:start])
    places = range(start, len(text), 4)
    return next((place + 4 for place in places if watch.loops_after(text[place : place + 4])), None)


def prose(rng, size):
    words = ["so", "we", "get", "x", "=", "wait,", "the", "sum", "is", "7.", "then\n\n", "check"]
    return " ".join(rng.choices(words, k=size))[:size]


@pytest.mark.parametrize("seed", range(40))
def test_a_loop_is_found_soon_and_at_one_place_wherever_the_text_paused(seed):
    rng = random.Random(seed)
    lead, unit = prose(rng, rng.randrange(9000)), "A" + prose(rng, int(3999 ** rng.random()))
    needed = max(8 * len(unit), 4000)
    text = lead + unit * (3 * needed // len(unit))
    found = cut_at(text)
    assert needed - 20 <= found - len(lead) <= needed + len(unit) + 260
    assert cut_at(text, start=rng.randrange(0, found, 4)) == found


def test_a_loop_whose_unit_repeats_inside_itself_is_found():
    assert cut_at(("Let me check this again. " * 30 + "No, that is wrong.\n") * 20)


@pytest.mark.parametrize("unit", ["3", "\n", "142857", "0, "])
def test_a_run_without_letters_is_given_twice_the_room(unit):
    assert 8000 <= cut_at("It is 0." + unit * 9000) <= 8300


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"| {n} | yes | no | not divisible |\n" for n in range(2000)),
        "| n/a | n/a | n/a |\n" * 150,
        "\\begin{pmatrix}\n" + (" & ".join("0" * 40) + " \\\\\n") * 40,
        json.dumps([[[0] * 30] * 30] * 2),
        "10^{5000} is 1" + "0" * 5000,
        "1/7 = 0." + "142857" * 1000,
        "".join(f"    assert is_valid(cases[{n}]) is True\n" for n in range(1000)),
        prose(random.Random(0), 3000) * 7,
    ],
    ids=["table", "rows", "matrix", "grids", "power", "decimal", "code", "drafts"],
)
def test_honest_repetition_is_left_alone(text):
    assert cut_at(text) is None


def test_no_recorded_output_is_cut(data):
    def read(name):
        return map(json.loads, (data / f"{name}.jsonl").read_text().splitlines())

    texts = [text for row in read("traces/qwen3_8b") for text in row["completions"]]
    texts += [text for row in read("scored/qwen_math_rm8") for text in row["response"]]
    texts += [row["solution"] + row["test"] for row in read("code/mbpp_gpt4")]
    for name in ("math", "gsm8k_recent", "gsm8k_gpt3"):
        texts += [row["output"] for row in read(f"grading/{name}")]
    assert len(texts) == 7493
    assert [text[-200:] for text in texts if cut_at(text)] == []


def test_a_turn_ends_at_the_same_token_with_and_without_pauses(tmp_path):
    save_tokenizer(tmp_path, sentencepiece=True)
    tokenizer = ChatTokenizer(tmp_path)
    ids = tokenizer.encode_markup("Ada has ≠ 6 stamps.\n\n" * 300)

    def written(**sampling):
        prefix, tokens, finish = Prefix(), iter(ids), "pause"
        while finish == "pause":
            turn = Turn(request("q", 0, prefix, **sampling), tokenizer, len(ids))
            while not turn.finish:
                turn.push(next(tokens))
            prefix, finish = extended(prefix, turn.completion(None)), turn.finish
        return finish, prefix.ids

    whole = written(stop_loops=True)
    assert whole[0] == "loop" and written()[0] == "length"
    assert written(stop_loops=True, stop=("\n\n",)) == whole
    assert written(stop_loops=True, max_new_tokens=37) == whole


def test_a_looped_sample_is_never_right(tmp_path):
    run = simulate(tmp_path, *STUCK)
    assert {(row["finish_reason"], row["correct"], row["answer"]) for row in rows(run)} == {
        ("loop", None, None)
    }
    assert all(row["generated_tokens"] < 600 for row in rows(run))
    assert run.status().cut_off_rate == 1


def test_it_can_be_turned_off(tmp_path):
    found = rows(simulate(tmp_path, *STUCK, "generator.stop_loops=false"))
    assert {(row["finish_reason"], row["generated_tokens"]) for row in found} == {("length", 900)}
