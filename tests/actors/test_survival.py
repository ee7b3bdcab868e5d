"""Long generations outlive their replicas, schedulers and runs. All in virtual time."""

import asyncio
import gc
import random
import weakref
from collections import Counter

import pytest

from benchmarks import survival
from rollout.core.pieces import ContinuedRequest, Piece
from rollout.engines.drafts import draft_of
from rollout.store import journal
from rollout.store.attempts import read_attempts
from rollout.store.folder import Folder
from rollout.store.run import Run
from rollout_actors.pool.poison import STEADY_SECONDS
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


def test_a_request_that_kills_only_after_writing_steadily_still_ends(tmp_path, undisturbed):
    def kill(second, driver, scheduler):
        if second % 40 == 0:
            fleet.living("generator")[0].lose("dead")

    slower = "generator.simulation.token_seconds=0.1"
    stopped, seen = drive(prepared(tmp_path, *SLOW, slower), fleet := Fleet(), kill)
    assert stopped is None and rows(Run(tmp_path)) == undisturbed
    assert 4 <= seen[-1].pools["generator"].deaths <= TOKENS * 0.1 / STEADY_SECONDS


def replicas(count, requests):
    sizes = {"min_replicas": count, "max_replicas": count, "max_requests": requests}
    return [f"generator.{key}={value}" for key, value in sizes.items()]


def test_requests_that_only_wait_behind_a_batch_do_not_become_suspects(tmp_path, caplog):
    def kill(second, driver, scheduler):
        if second in (40, 80):
            fleet.living("generator")[0].lose("dead")

    settings = ("strategy.n=3", "generator.simulation.token_seconds=0.05", *replicas(1, 4))
    stopped, seen = drive(prepared(tmp_path, *SLOW, *settings), fleet := Fleet(), kill)
    assert stopped is None and caplog.messages == ["lost a generator replica: dead"] * 2
    assert seen[90].pools["generator"].queued == 0


def test_a_new_replica_shares_the_work_when_only_retries_are_left(tmp_path):
    def kill(second, driver, scheduler):
        if second == 10:
            fleet.living("generator")[0].lose("dead")

    job = prepared(tmp_path, *SLOW, "problems.limit=8", "strategy.n=1", *replicas(2, 4))
    stopped, seen = drive(job, fleet := Fleet(), kill)
    assert stopped is None and fleet.of("generator")[2].most_running == 3
    assert seen[25].pools["generator"].queued == 0


def test_suspects_run_apart_only_until_they_write_steadily(tmp_path):
    def kill(second, driver, scheduler):
        if second in (5, 10):
            fleet.living("generator")[0].lose("dead")

    settings = ("strategy.n=1", "generator.simulation.token_seconds=0.05", *replicas(1, 4))
    stopped, seen = drive(prepared(tmp_path, *SLOW, *settings), fleet := Fleet(), kill)
    assert stopped is None
    assert [seen[second].pools["generator"].running for second in (20, 60)] == [1, 2]


def test_a_lost_replica_keeps_no_finished_request_in_memory(tmp_path):
    sent, left = weakref.WeakValueDictionary(), []

    class Watched(Breakable):
        async def submit(self, mail):
            sent.update({id(r): r for _, r in mail.requests if isinstance(r, ContinuedRequest)})
            await super().submit(mail)
            self.seen.clear()

    def launch(spec):
        fleet.append(Watched(spec))
        return fleet[-1]

    def meddle(second, driver, scheduler):
        if second == 70:  # It has answered for the first problem, and is writing the second.
            fleet.living("generator")[0].lose("preempted")
        if second in (80, 180):
            gc.collect()
            left.append(len(sent))

    fleet = Fleet()
    drive(prepared(tmp_path, *SLOW, "problems.limit=5", *replicas(1, 2)), launch, meddle)
    assert left == [2, 0]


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
        async def submit(self, mail):
            if mail.requests:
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


@pytest.mark.parametrize(
    "settings",
    [
        ("generator.thinking_tokens=1200", "generator.logprobs=1"),
        ("strategy.name=beam", "strategy.n=4", "verifier.engine=simulated"),
    ],
    ids=["thinking budget", "shared prefixes"],
)
def test_rows_are_the_same_after_losses_of_every_kind(tmp_path, settings):
    rng, fleet = random.Random(0), Fleet()

    def lose(second, driver, scheduler):
        if second % 50 == 0:
            scheduler.doomed = True
        elif second % 11 == 0 and (living := fleet.living("generator")):
            rng.choice(living).lose(rng.choice(survival.LOSSES))

    settings = (*settings, "steps.min_characters=3000", *replicas(2, 4))
    assert drive(prepared(tmp_path / "lost", *SLOW, *settings), fleet, lose)[0] is None
    assert rows(Run(tmp_path / "lost")) == rows(simulate(tmp_path / "calm", *LONG, *settings))
    assert any(isinstance(request, ContinuedRequest) for each in fleet for request in each.seen)
