"""Stored runs replay their requests by these keys, so the values here never change."""

import shutil

import pytest

from rollout.base.hashing import digest
from rollout.context.abridged_keys import abridged_score_keys, prefix_parts
from rollout.core.generation import Prefix
from rollout.core.rope import Rope
from rollout.core.trace import SharedPrefix
from rollout.runs.prepare import prepare, read_run
from rollout.store.run import Run
from tests.store.write_fixture import RUNS
from tests.support.local import execute, rows

LONG = Prefix("é" * 2048, bytes(64), 2048)


def test_a_long_prefix_is_abridged_however_it_is_held():
    shared = SharedPrefix(Rope("é" * 2000) + "é" * 48, Rope(bytes(60)) + bytes(4), 2048, False)
    assert (
        digest(*prefix_parts(LONG, True))
        == digest(*prefix_parts(shared, True))
        == "28decd6d0851b330c513f0dc1380f39c"
    )
    assert prefix_parts(shared, False) == (LONG.text, LONG.ids)
    assert prefix_parts(Prefix("é" * 2047), True) == ("é" * 2047, b"")


def test_a_score_key_tells_apart_all_that_its_request_holds():
    def key(problem="p", scored=("a", "bc"), finished=False, new=("d",)):
        return abridged_score_keys("v", problem, Rope(scored), finished)(*new)

    assert key() == "84a2d27046a525814f0d642087cd3e70"
    others = {key("q"), key(scored=("ab", "c")), key(finished=True), key(new=("d", "e"))}
    assert len({key(), *others, key(scored=("a",), new=("bc", "d"))}) == 6


@pytest.mark.parametrize(("name", "abridged"), [("format-1-killed", False), ("format-2", True)])
def test_a_run_goes_on_with_the_keys_that_it_began_with(tmp_path, name, abridged):
    path = shutil.copytree(RUNS / name, tmp_path / name)
    assert prepare(read_run([str(path)])).config.abridged_keys is abridged


def test_a_stored_search_makes_the_same_requests_again(tmp_path):
    path = shutil.copytree(RUNS / "format-2-search", tmp_path / "run")
    for folder in ("samples", "attempts"):
        shutil.rmtree(path / folder)
    assert execute(prepare(read_run([str(path)]))) is None
    assert rows(Run(path)) == rows(Run(RUNS / "format-2-search"))
