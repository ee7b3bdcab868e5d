"""Long generations outlive their replicas, schedulers and runs. All in virtual time."""

import asyncio
from collections import Counter

import pytest

from benchmarks import survival
from rollout.core.pieces import Piece
from rollout.engines.drafts import draft_of
from rollout.store import journal
from rollout.store.attempts import read_attempts
from rollout.store.folder import Folder
from rollout.store.run import Run
from rollout_actors.protocol import ReplicaLeft
from rollout_actors.replica import PIECE_SECONDS
from tests.actors.test_scheduler import drive
from tests.support.faults import Breakable, Fleet
from tests.support.local import SIMULATED, prepared, rows, simulate

TOKENS = 2000
LONG = (
    *("problems.limit=2", "strategy.n=2", "generator.simulation.thinking_spread=0"),
    f"generator.simulation.thinking_tokens={TOKENS}",
)
SLOW = (*SIMULATED, *LONG, "generator.simulation.token_seconds=0.025")


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return rows(simulate(tmp_path_factory.mktemp("undisturbed"), *LONG))


def generated(fleet):
    return sum(each._engine.generated for each in fleet.of("generator") if hasattr(each, "_engine"))


def tokens_of(found):
    return sum(row["generated_tokens"] for row in found)


@pytest.fixture
def pieces(monkeypatch):
    """All that reach the journal."""
    seen, append = [], journal.Journal.append

    def watched(self, entries):
        seen.extend(entry.result for entry in entries if isinstance(entry.result, Piece))
        append(self, entries)

    monkeypatch.setattr(journal.Journal, "append", watched)
    return seen


@pytest.mark.parametrize("loss", survival.LOSSES)
def test_a_loss_every_minute_wastes_under_a_twentieth_of_long_traces(tmp_path, loss):
    """On one replica, so each request meets every loss. None is blamed, and the pool goes on."""
    outcome = survival.measure(loss, replicas=1, problems=1, tokens=16_000)
    same = ("problems.limit=1", "strategy.n=4", "generator.simulation.thinking_tokens=16000")
    assert outcome.rows == rows(simulate(tmp_path, *LONG, *same))
    assert outcome.losses >= 6 and outcome.twice < (0.01 if loss == "draining" else 0.05)


@pytest.mark.parametrize("victim", ["scheduler", "run"])
def test_the_journal_resumes_in_the_middle_of_a_sample(tmp_path, undisturbed, victim):
    def kill(second, driver, scheduler):
        if second == 40 and victim == "scheduler":
            scheduler.doomed = True
        elif second == 40:
            driver.interrupt("killed")

    fleet = Fleet()
    if drive(prepared(tmp_path, *SLOW), fleet, kill)[0]:
        assert drive(prepared(tmp_path, *SLOW), fleet)[0] is None
    assert rows(Run(tmp_path)) == undisturbed
    assert len(fleet.of("generator")) == 2
    assert generated(fleet) < 1.1 * tokens_of(undisturbed)
    assert not list(tmp_path.glob("journal/*"))


def test_each_token_is_journalled_once_and_counted_once(tmp_path, undisturbed, pieces):
    def lose(second, driver, scheduler):
        if second == 25:
            fleet.living("generator")[0].lose("draining")

    _, seen = drive(prepared(tmp_path, *SLOW), fleet := Fleet(), lose)
    assert 0.8 < sum(piece.tokens for piece in pieces) / tokens_of(undisturbed) <= 1
    [attempt] = read_attempts(Folder(str(tmp_path)))
    assert attempt.tokens == tokens_of(undisturbed)
    assert [progress.tokens for progress in seen] == sorted(progress.tokens for progress in seen)


def test_token_data_is_whole_after_a_move(tmp_path):
    def lose(second, driver, scheduler):
        if second == 25:
            fleet.living("generator")[0].lose("preempted")

    drive(prepared(tmp_path / "moved", *SLOW, "generator.logprobs=2"), fleet := Fleet(), lose)
    expected = rows(simulate(tmp_path / "undisturbed", *LONG, "generator.logprobs=2"))
    assert rows(Run(tmp_path / "moved")) == expected and expected[0]["logprobs"]
    assert generated(fleet) < 1.1 * tokens_of(expected)


def test_short_requests_send_no_pieces(tmp_path, pieces):
    slow = ("problems.limit=2", "generator.simulation.token_seconds=0.5")
    stopped, seen = drive(prepared(tmp_path, *SIMULATED, *slow), Fleet())
    assert stopped is None and len(seen) > 3 * PIECE_SECONDS and not pieces


def test_a_request_that_kills_at_a_late_token_is_found_out(tmp_path, undisturbed):
    fleet, killer = Fleet(), []

    def fails(kind, request):
        if kind != "generator":
            return None
        killer.append(killer[0] if killer else request.seed)
        if request.seed != killer[0]:
            return None
        replica = fleet.living("generator")[-1]

        async def run(request):
            draft = draft_of(request)
            written = draft.kept.tokens if draft.kept else 0
            draft.since = lambda start: Piece(bytes(4 * (written - start)))
            while written < 1800:
                await asyncio.sleep(0.5)
                written += 20
            draft.since = None
            replica.lose("dead")
            await asyncio.Event().wait()

        return run

    fleet._options["fails"] = fails
    stopped, _ = drive(prepared(tmp_path, *SLOW), fleet)
    [failure] = Run(tmp_path).failures()
    assert stopped is None and "kills every generator replica" in failure.message
    assert len(fleet.of("generator")) <= 6
    assert rows(Run(tmp_path)) == [r for r in undisturbed if r["problem_id"] != failure.problem_id]


def test_a_draining_replica_is_replaced_at_once_and_is_no_death(tmp_path, undisturbed, caplog):
    def drain(second, driver, scheduler):
        if second in (4, 10, 16, 22):
            fleet.living("generator")[0].lose("draining")

    _, seen = drive(prepared(tmp_path, *SLOW), fleet := Fleet(), drain)
    assert rows(Run(tmp_path)) == undisturbed
    assert seen[-1].pools["generator"].deaths == 0
    assert Counter(caplog.messages) == {"replacing a generator replica: its node is draining": 4}
    assert len(seen) < TOKENS * 0.025 + 15


def test_a_replica_that_is_told_while_it_loads_is_no_failed_start(tmp_path, undisturbed):
    def drain(second, driver, scheduler):
        if second < 30:
            for replica in fleet.living("generator"):
                replica.lose("draining")

    stopped, _ = drive(prepared(tmp_path, *SLOW), fleet := Fleet(start_seconds=5), drain)
    assert stopped is None and rows(Run(tmp_path)) == undisturbed
    assert sum(hasattr(each, "_engine") for each in fleet.of("generator")) == 1


def test_a_grader_that_leaves_with_its_node_is_not_logged(tmp_path, undisturbed, caplog):
    class Dismissed(Breakable):
        async def submit(self, requests, cancelled):
            if requests:
                raise ReplicaLeft("its node is being given up")

    fleet, graders = Fleet(), []

    def launch(spec):
        if spec.kind == "grader" and not graders:
            graders.append(Dismissed(spec))
            return graders[0]
        return fleet(spec)

    _, seen = drive(prepared(tmp_path, *SLOW), launch)
    assert rows(Run(tmp_path)) == undisturbed and fleet.of("grader")
    assert (seen[-1].pools["grader"].deaths, caplog.messages) == (0, [])
