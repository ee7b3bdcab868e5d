import json

import pytest

from rollout.exports.destination import Destination
from rollout.exports.options import ExportOptions
from rollout.exports.summary import ExportSummary, Source, _public, card
from rollout_jobs.cli import main
from tests.support.local import simulate


def test_a_card_names_no_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "private").mkdir()
    (folder / "sums.jsonl").write_text('{"question": "What is 1 + 1?", "answer": "2"}')
    (folder / "test.jsonl").write_text('{"question": "Name the largest planet."}')
    simulate(folder / "first", "problems.path=private/sums.jsonl", f"generator.model={folder}/m")
    assert main(["grade", "private/first", "output=private/second"]) == 0
    options = "--format unpaired --to private/set.jsonl --exclude private/test.jsonl"
    assert main(["export", "private/second", *options.split()]) == 0
    text = (folder / "set.jsonl.md").read_text()
    assert "private" not in text and tmp_path.name not in text
    assert all(json.dumps(name) in text for name in ("first", "second", "sums.jsonl", "m"))


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("model", "org/name", "org/name"),
        ("model", "/home/my name/models/small/", "small/"),
        ("model", "s3://bucket/models/small", "s3://bucket/models/small"),
        (
            "layout",
            "text in the chat template of ../me/small",
            "text in the chat template of small",
        ),
        ("layout", "text in the chat template of ./small", "text in the chat template of small"),
        ("generator.engine_args.lora", [{"path": "~/me/adapter"}], [{"path": "adapter"}]),
        ("generator.engine_args.tokenizer", "file:///home/me/words", "words"),
        ("generator.stop", ["</a/b>", "1 / 2 / 3"], ["</a/b>", "1 / 2 / 3"]),
        ("prompts.system", "See /a/b /no_think", "See /a/b /no_think"),
        ("problems", "https://host/set.jsonl?sig=abc", "https://host/set.jsonl"),
        ("problems", "builtin:arithmetic", "builtin:arithmetic"),
        ("strategy.search_api_key", "abc", "[secret]"),
    ],
)
def test_what_a_card_shows_of_a_setting(key, value, shown):
    assert _public({key: value}) == {key: shown}


def test_a_card_names_no_folder_of_the_model_that_will_be_trained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private/small").mkdir(parents=True)
    run = simulate(tmp_path / "run", "problems.limit=2")
    options = ExportOptions("sft", "set", model="private/small")
    summary = ExportSummary("sft", "text in the chat template of private/small")
    text = card([Source("run", run, run.status())], options, Destination("set"), summary)
    assert "private" not in text and '"model": "small"' in text
