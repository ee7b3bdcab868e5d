"""The driver, scheduler and pools together, in this process and in virtual time."""

import asyncio
import random

import pytest

from rollout.core.generation import GenerateRequest
from rollout.errors import UsageError
from rollout.store import writer as writer_module
from rollout.store.run import Run
from rollout_actors.driver import driver as driver_module
from rollout_actors.pool import load
from rollout_actors.pool.footprints import FIRST_GUESS
from rollout_actors.protocol import Fault
from tests.support.faults import Breakable, FaultyStorage, Fleet, KillableScheduler
from tests.support.local import SIMULATED, driver_of, prepared, rows, simulate
from tests.support.virtual import run_virtually

SLOW = (*SIMULATED, "generator.simulation.token_seconds=0.05", "generator.max_requests=8")


def drive(job, fleet, meddle=None):
    """Gives why the run stopped, and its progress each second. `meddle` runs alongside."""

    async def main():
        driver, scheduler, seen = driver_of(job), KillableScheduler(fleet), []
        running = asyncio.create_task(driver.run(scheduler))
        while not (await asyncio.wait([running], timeout=1))[0]:
            seen.append(driver.progress)
            if meddle:
                meddle(len(seen), driver, scheduler)
        await scheduler.close()
        return running.result(), seen

    return run_virtually(main())


def ready(seen, role):
    return [progress.pools[role].ready for progress in seen if progress.pools]


def test_a_slow_verifier_gets_the_replicas_and_idle_ones_go(tmp_path):
    slow_verifier = ("verifier.engine=simulated", "verifier.simulation.token_seconds=0.5")
    scaling = ("max_replicas=4", "max_requests=8", "idle_seconds=5")
    settings = [f"{role}.{key}" for role in ("generator", "verifier") for key in scaling]
    job = prepared(tmp_path, *SLOW, *slow_verifier, *settings, "problems.limit=60")
    stopped, seen = drive(job, Fleet())
    middle = seen[len(seen) // 3 : 2 * len(seen) // 3]
    assert stopped is None
    assert set(ready(middle, "verifier")) == {4}
    assert max(ready(middle, "generator")) <= 2
    assert max(progress.pools["verifier"].queued for progress in middle) < 200


def test_a_round_of_beam_search_reaches_each_model_and_comes_back_whole(tmp_path):
    sizes = {"generator": [], "verifier": [], "grader": []}

    class Counting(Breakable):
        async def collect(self):
            collected = await super().collect()
            if collected.results:
                sizes[self.kind].append(len(collected.results))
            return collected

    search = ("strategy.name=beam", "strategy.n=16", "verifier.engine=simulated")
    pace = "generator.simulation.token_seconds=0.001"
    long = ("problems.min_operations=4", "problems.max_operations=4")
    job = prepared(tmp_path, *SIMULATED, *search, pace, "problems.limit=1", *long)
    assert drive(job, Counting)[0] is None
    depths = [row["sample_id"].count(".") for row in rows(Run(tmp_path))]
    assert max(depths) > 1
    assert len(sizes["generator"]) == len(sizes["verifier"]) == max(depths) + 1
    assert sizes["generator"][:2] == [16, 16]


def test_no_more_searches_take_turns_than_the_cache_can_keep(tmp_path):
    def most_taking_turns(folder, kv_tokens):
        """Of the problems that are between their fourth round and their last."""
        fleet = Fleet()
        search = ("strategy.name=beam", "strategy.n=8", "verifier.engine=simulated")
        long = ("problems.min_operations=12", "problems.max_operations=12", "problems.limit=24")
        pace = [f"{role}.simulation.token_seconds=0.01" for role in ("generator", "verifier")]
        cache = f"generator.simulation.kv_tokens={kv_tokens}"
        assert drive(prepared(folder, *SIMULATED, *search, *long, *pace, cache), fleet)[0] is None
        spans = {}
        for moment, request in enumerate(fleet.of("generator")[0].seen):
            if request.prefix.text.count("\n\n") >= 3:
                spans.setdefault(request.messages, []).append(moment)
        starts = [moments[0] for moments in spans.values()]
        return max(sum(each[0] <= start <= each[-1] for each in spans.values()) for start in starts)

    assert most_taking_turns(tmp_path / "roomy", 10_000_000) == 24
    assert most_taking_turns(tmp_path / "tight", 2000) <= 8
    assert rows(Run(tmp_path / "tight")) == rows(Run(tmp_path / "roomy"))


@pytest.mark.parametrize("seed", range(6))
def test_searches_that_wait_for_a_cache_all_end_with_the_same_rows(tmp_path, seed):
    rng = random.Random(seed)
    search = (f"strategy.name={('beam', 'dvts', 'lookahead')[seed % 3]}", "strategy.n=8")
    same = (*search, "verifier.engine=simulated", "problems.limit=8", "problems.max_operations=5")
    tight = (
        f"generator.simulation.kv_tokens={rng.choice([300, 1000, 3000])}",
        f"generator.min_replicas={rng.randint(2, 3)}",
        "generator.simulation.token_seconds=0.01",
    )

    def lose_one(second, driver, scheduler):
        if second == 3:
            fleet.living("generator")[0].lose("preempted")

    fleet = Fleet()
    assert (
        drive(prepared(tmp_path / "tight", *SIMULATED, *same, *tight), fleet, lose_one)[0] is None
    )
    assert rows(Run(tmp_path / "tight")) == rows(simulate(tmp_path / "roomy", *same))


def test_searches_that_wait_for_a_verifier_keep_no_generator_waiting(tmp_path):
    """Or its queue would never empty, and it would keep a GPU that the verifier needs."""
    search = ("strategy.name=beam", "strategy.n=8", "verifier.engine=simulated")
    slow = ("generator.simulation.token_seconds=0.01", "generator.simulation.kv_tokens=500")
    size = ("problems.limit=6", "problems.min_operations=12", "problems.max_operations=12")
    queued = []

    def stick_in_late_rounds(kind, request):
        async def stuck(request):
            await asyncio.sleep(3600)

        return stuck if kind == "verifier" and len(request.steps) > 5 else None

    def watch(second, driver, scheduler):
        if pools := driver.progress.pools:
            queued.append(pools["generator"].queued)
        if second == 300:
            driver.interrupt("enough")

    job = prepared(tmp_path, *SIMULATED, *search, *slow, *size)
    assert drive(job, Fleet(fails=stick_in_late_rounds), watch)[0] == "enough"
    assert queued[20] > 0
    assert queued[-1] == 0


def test_the_tail_of_a_run_does_not_hold_every_replica(tmp_path):
    long_tail = (
        "generator.simulation.thinking_tokens=100",
        "generator.simulation.thinking_spread=1.5",
    )
    scaling = ("generator.max_replicas=4", "generator.idle_seconds=5", "generator.gpus=1")
    stopped, seen = drive(
        prepared(tmp_path, *SLOW, *long_tail, *scaling, "problems.limit=20"), Fleet()
    )
    assert (stopped, max(ready(seen, "generator")), ready(seen, "generator")[-1]) == (None, 4, 1)
    status = Run(tmp_path).status()
    assert status.gpu_hours * 3600 == pytest.approx(sum(ready(seen, "generator")), rel=0.1)


def test_work_starts_with_the_first_ready_replica(tmp_path):
    fleet = Fleet()

    def launch(spec):
        replica = fleet(spec)
        replica._start_seconds = 1000 if fleet.of("generator")[1:] == [replica] else 1
        return replica

    stopped, seen = drive(
        prepared(tmp_path, *SLOW, "generator.min_replicas=2", "problems.limit=9"), launch
    )
    assert stopped is None
    assert len(seen) < 30


def test_a_problem_stays_on_one_replica_and_roles_with_one_model_share_a_pool(tmp_path):
    fleet = Fleet()
    shepherd = ("strategy.name=shepherd", "strategy.n=2", "completer.temperature=1")
    settings = ("generator.min_replicas=3", "generator.max_requests=256", "problems.limit=12")
    assert drive(prepared(tmp_path, *SLOW, *shepherd, *settings), fleet)[0] is None
    problems = [{request.messages for request in replica.seen} for replica in fleet.of("generator")]
    assert [len(own) for own in problems] == [4, 4, 4]


def test_a_replica_is_filled_by_tokens_and_not_only_by_requests(tmp_path):
    def most_running(thinking):
        fleet = Fleet()
        sizes = (
            f"generator.simulation.thinking_tokens={thinking}",
            "generator.simulation.kv_tokens=40000",
        )
        sizes += ("generator.simulation.token_seconds=0.001",)
        job = prepared(
            tmp_path / str(thinking),
            *SLOW,
            *sizes,
            "generator.max_requests=64",
            "problems.limit=30",
        )
        assert drive(job, fleet)[0] is None
        return fleet.of("generator")[0].most_running

    assert most_running(8000) <= 1.25 * 40_000 / (FIRST_GUESS / 2) + 1 < 32
    assert most_running(10) >= 64


def test_a_request_that_kills_every_replica_fails_its_problem_only(tmp_path):
    expected = rows(simulate(tmp_path / "calm", "problems.limit=6"))
    poison = expected[10]
    fleet = Fleet(
        kills=lambda r: (
            isinstance(r, GenerateRequest) and poison["problem"] in r.messages[0].content
        )
    )
    assert drive(prepared(tmp_path / "run", *SLOW, "problems.limit=6"), fleet)[0] is None
    run = Run(tmp_path / "run")
    [failure] = run.failures()
    assert (failure.problem_id, "kills every generator" in failure.message) == (
        poison["problem_id"],
        True,
    )
    assert rows(run) == [row for row in expected if row["problem_id"] != poison["problem_id"]]
    assert len(fleet.of("generator")) <= 5


def test_a_replica_that_fails_fast_is_replaced_and_fails_no_problem(tmp_path):
    class Sick(Breakable):
        async def _serve(self, ticket, request):
            self._running.pop(ticket)
            self._replies.add(ticket, Fault(Exception, "CUDA error"))

    fleet = Fleet()

    def launch(spec):
        made = len(fleet.of("generator"))
        fleet.append((Sick if spec.kind == "generator" and made == 1 else Breakable)(spec))
        return fleet[-1]

    job = prepared(tmp_path, *SLOW, "generator.min_replicas=3", "strategy.n=1")
    assert drive(job, launch)[0] is None
    assert (Run(tmp_path).failures(), len(fleet.of("generator"))) == ([], 4)


def test_a_broken_gpu_convicts_no_request(tmp_path):
    fleet = Fleet()

    def launch(spec):
        replica = fleet(spec)
        if len(fleet.of("generator")) > 2:
            replica._kills = lambda request: isinstance(request, GenerateRequest)
        return replica

    assert (
        drive(prepared(tmp_path, *SLOW, "generator.min_replicas=3", "problems.limit=30"), launch)[0]
        is None
    )
    assert (Run(tmp_path).failures(), len(fleet.of("generator")) > 6) == ([], True)


def test_two_chance_deaths_do_not_make_a_batch_run_one_at_a_time(tmp_path):
    fleet = Fleet()

    def kill(second, driver, scheduler):
        if second in (20, 40):
            fleet.of("generator")[-1].state = "dead"

    minute_long = ("generator.simulation.thinking_tokens=1200", "generator.max_requests=64")
    stopped, seen = drive(prepared(tmp_path, *SLOW, *minute_long, "problems.limit=6"), fleet, kill)
    assert (stopped, len(seen) < 40 + 5 * 62) == (None, True)


def test_an_engine_that_dies_of_a_full_batch_gets_smaller_ones(tmp_path):
    class Overflowing(Breakable):
        async def submit(self, mail):
            await super().submit(mail)
            if self.kind == "generator" and len(self._running) > 48:
                self.state = "dead"

    job = prepared(tmp_path, *SLOW, "generator.max_requests=64", "problems.limit=200")
    stopped, seen = drive(job, Overflowing)
    assert (stopped, Run(tmp_path).failures()) == (None, [])
    assert seen[-1].pools["generator"].deaths <= 6


def test_a_batch_that_chance_deaths_shrank_grows_again(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "REGROW_SECONDS", 50)
    fleet = Fleet()

    def kill_twice(second, driver, scheduler):
        if second in (4, 8):
            fleet.living("generator")[0].state = "dead"

    long = ("generator.simulation.token_seconds=0.5", "generator.max_requests=20")
    job = prepared(tmp_path, *SLOW, *long, "strategy.n=1", "problems.limit=200")
    stopped, seen = drive(job, fleet, kill_twice)
    running = [progress.pools["generator"].running for progress in seen if progress.pools]
    shrunk = running.index(18)
    assert (stopped, max(running[shrunk : shrunk + 40]), max(running[shrunk:])) == (None, 18, 25)


@pytest.mark.parametrize("outage", [range(1, 2), range(10, 200)])
def test_an_outage_of_the_hub_is_outlasted(tmp_path, outage):
    class Downloading(Breakable):
        async def start(self):
            ready = await super().start()
            down = self.kind == "generator" and int(asyncio.get_running_loop().time()) in outage
            return Fault(UsageError, "503") if down else ready

    fleet = Fleet()

    def launch(spec):
        fleet.append(Downloading(spec))
        return fleet[-1]

    def preempt(second, driver, scheduler):
        for replica in fleet.of("generator") * (second == 10):
            replica.state = "preempted"

    job = prepared(tmp_path, *SLOW, "generator.min_replicas=8", "problems.limit=200")
    assert drive(job, launch, preempt)[0] is None


async def cancels_itself(ctx, cfg):
    task = asyncio.ensure_future(ctx.sample(1))
    task.cancel()
    return await task


def test_a_strategy_that_is_cancelled_from_within_fails_its_problem(tmp_path):
    job = prepared(tmp_path, *SLOW, f"strategy.name={__name__}:cancels_itself", "problems.limit=2")
    assert drive(job, Fleet())[0] is None
    assert [failure.error for failure in Run(tmp_path).failures()] == ["CancelledError"] * 2


def test_lost_nodes_make_no_request_a_suspect(tmp_path):
    fleet = Fleet()

    def preempt(second, driver, scheduler):
        if second % 5 == 0 and second <= 100:
            fleet.of("generator")[-1].state = "preempted"

    long = ("generator.simulation.thinking_tokens=200", "problems.limit=1")
    assert drive(prepared(tmp_path, *SLOW, *long), fleet, preempt)[0] is None
    assert (Run(tmp_path).failures(), fleet.of("generator")[-1].most_running) == ([], 8)


def test_a_model_that_cannot_load_stops_the_run_and_writes_nothing(tmp_path):
    job = prepared(tmp_path / "run", *SIMULATED, "verifier.engine=tests.support.watched:NeverLoads")
    stopped, seen = drive(job, fleet := Fleet())
    assert [replica.seen for replica in fleet.of("generator")] == [[]]
    assert stopped == "the verifier cannot start: MemoryError: the weights do not fit"
    assert (len(seen) < 10, list(tmp_path.iterdir())) == (True, [])


@pytest.mark.parametrize("downloading", [True, False])
def test_only_a_start_that_makes_no_headway_trips_the_deadline(tmp_path, downloading):
    class Slow(Breakable):
        async def loading(self):
            return int(asyncio.get_running_loop().time()) * downloading

    job = prepared(tmp_path, *SIMULATED, "problems.limit=1", "generator.start_seconds=10")
    stopped, _ = drive(job, lambda spec: Slow(spec, start_seconds=100))
    assert stopped is None if downloading else "no headway for 10 s" in stopped


def test_a_replica_that_is_never_placed_is_an_error_and_not_a_hang(tmp_path):
    class Pending(Breakable):
        async def loading(self):
            await asyncio.sleep(10_000 * (self.kind == "generator"))

    job = prepared(tmp_path, *SIMULATED, "generator.gpus=1", "generator.start_seconds=30")
    assert "no room for a generator replica" in drive(job, Pending)[0]


def test_failure_of_every_problem_stops_the_run_with_the_cause(tmp_path):
    class Failing(Breakable):
        async def collect(self):
            collected = await super().collect()
            faults = [(ticket, Fault(Exception, "CUDA error")) for ticket, _ in collected.results]
            return collected._replace(results=faults)

    stopped, _ = drive(prepared(tmp_path, *SLOW, "problems.limit=5000", "strategy.n=1"), Failing)
    assert "problems failed: the generator failed 3 times: CUDA error" in stopped
    assert Run(tmp_path).status().problems_failed < 100


@pytest.mark.parametrize("budget", ["budget.tokens=4000", "budget.gpu_hours=0.007"])
def test_a_budget_stops_the_run_until_it_is_raised(tmp_path, budget):
    settings = (*SLOW, "problems.limit=40", "generator.gpus=1")
    assert "budget of" in drive(prepared(tmp_path / "run", *settings, budget), Fleet())[0]
    status = Run(tmp_path / "run").status()
    assert (status.state, 0 < status.problems_done < 40) == ("stopped", True)
    share = status.spent_tokens / 4000 if "tokens" in budget else status.gpu_hours / 0.007
    assert share == pytest.approx(1, abs=0.1)  # It winds down by an estimate.
    fleet = Fleet()
    assert "budget of" in drive(prepared(tmp_path / "run", *settings, budget), fleet)[0]
    assert fleet == []
    assert drive(prepared(tmp_path / "run", *settings), Fleet())[0] is None
    assert rows(Run(tmp_path / "run")) == rows(simulate(tmp_path / "calm", "problems.limit=40"))
    assert (
        Run(tmp_path / "run").status().spent_tokens
        == Run(tmp_path / "run").status().generated_tokens
    )


def test_partitions_that_run_at_once_share_one_budget(tmp_path):
    async def partition(index):
        settings = ("problems.limit=2000", f"problems.partition={index}/3", "budget.tokens=40000")
        scheduler = KillableScheduler(Fleet())
        stopped = await driver_of(prepared(tmp_path, *SLOW, *settings)).run(scheduler)
        await scheduler.close()
        return stopped

    async def main():
        return await asyncio.gather(*map(partition, range(3)))

    assert all("budget of" in stopped for stopped in run_virtually(main()))
    assert Run(tmp_path).status().spent_tokens < 48_000


def test_the_journal_goes_on_while_shards_cannot_be_written(tmp_path):
    settings = (*SLOW, "problems.limit=10")
    job = prepared(tmp_path, *settings, "storage_seconds=60")
    (tmp_path / "samples").write_text("in the way")
    assert "the storage is down" in drive(job, Fleet())[0]
    (tmp_path / "samples").unlink()
    assert drive(prepared(tmp_path, *settings), fleet := Fleet())[0] is None
    assert [replica.seen for replica in fleet.of("generator")] == [[]]
    assert Run(tmp_path).status().spent_tokens == Run(tmp_path).status().generated_tokens


def test_storage_that_is_down_slows_admission_and_is_retried(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "SHARD_BYTES", 50_000)
    monkeypatch.setattr(driver_module, "INBOX", 4)
    job, down = prepared(f"memory://{tmp_path}", *SLOW, "problems.limit=60"), []
    FaultyStorage(job.writer.folder, lambda operation: "refused" if down else None)

    def outage(second, driver, scheduler):
        down[:] = [True] if 5 <= second < 300 else []

    stopped, seen = drive(job, Fleet(), outage)
    assert seen[100].done == seen[290].done < 25
    assert seen[290].commit_lag > 280
    assert (stopped, Run(job.writer.folder.url).status().problems_done) == (None, 60)


def test_storage_that_stays_down_stops_the_run(tmp_path):
    job = prepared(f"memory://{tmp_path}", *SLOW, "storage_seconds=20")
    FaultyStorage(job.writer.folder, lambda operation: "refused" if "pipe" in operation else None)
    stopped, seen = drive(job, Fleet())
    assert ("the storage is down" in stopped, len(seen) < 60) == (True, True)


def test_a_new_scheduler_replays_the_journal(tmp_path):
    fleet = Fleet()
    beam = ("strategy.name=beam", "verifier.engine=simulated", "problems.limit=2")
    long = ("problems.min_operations=40", "problems.max_operations=40", "generator.max_requests=16")

    def kill(second, driver, scheduler):
        scheduler.doomed |= second == 10

    assert drive(prepared(tmp_path / "run", *SLOW, *beam, *long), fleet, kill)[0] is None
    first, second = (
        {request.seed for request in replica.seen} for replica in fleet.of("generator")
    )
    assert len(first) > 100
    assert len(first & second) <= 32
    assert rows(Run(tmp_path / "run")) == rows(simulate(tmp_path / "calm", *beam, *long))
    assert list((tmp_path / "run/journal").iterdir()) == []
