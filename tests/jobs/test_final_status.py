"""`ROLLOUT_FINAL_STATUS` marks the endings that no retry can get past, and no others."""

import errno

import pytest
from fsspec.implementations.local import LocalFileSystem
from huggingface_hub import errors as hub_errors

from rollout.engines.simulated import SimulatedGenerator
from rollout.errors import CannotLoad, RequestError, StorageError, UsageError
from rollout.store.writer import Writer
from rollout_actors.driver.driver import Driver, SchedulerLost
from rollout_actors.pool import backoff
from rollout_actors.scheduler import Scheduler
from rollout_jobs.cli import main
from rollout_jobs.commands import executing
from rollout_jobs.terminal import TerminalRuntime
from tests.support.local import SIMULATED, over_the_wire

FINAL = 78
HUB = "generator.engine=transformers generator.model=org/name"
DOWNLOAD = "rollout.models.files.hf_hub_download"


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROLLOUT_FINAL_STATUS", str(FINAL))
    monkeypatch.setattr(executing, "TerminalRuntime", lambda local: TerminalRuntime(local=True))
    monkeypatch.setattr(executing, "has_gpus", lambda: False)
    monkeypatch.setattr(backoff, "FIRST_ROUNDS", 1)
    (tmp_path / "broken.jsonl").write_text('{"question": \n')
    return lambda more="": main(
        ["run", *SIMULATED, "problems.limit=50", "output=run", *more.split()]
    )


@pytest.mark.parametrize(
    ("settings", "usual"),
    [
        ("generator.temprature=1", 2),
        ("strategy.n=0", 2),
        ("generator.stop=[", 2),
        ("generator.engine=nowhere:Engine", 2),
        ("problems.path=nowhere.jsonl", 2),
        ("problems.path=broken.jsonl", 2),
        ("output=broken.jsonl/run", 2),
        ("budget.tokens=100 problems.limit=1500", 1),
    ],
)
def test_a_bad_setting_or_input_and_a_spent_budget_are_final(run, settings, usual, monkeypatch):
    assert run(settings) == FINAL
    monkeypatch.delenv("ROLLOUT_FINAL_STATUS")
    assert run(settings) == usual


@pytest.mark.parametrize(
    ("owner", "method", "error", "settings", "status"),
    [
        (SimulatedGenerator, "__init__", CannotLoad("too large"), "", FINAL),
        (SimulatedGenerator, "__init__", ConnectionError("no route"), "", 1),
        (SimulatedGenerator, "run", RequestError("refused"), "problems.limit=1500", FINAL),
        (SimulatedGenerator, "run", RequestError("refused"), "problems.limit=3", 1),
        (Scheduler, "exchange", SchedulerLost("killed"), "", 1),
        (Scheduler, "exchange", RuntimeError("a bug"), "", 1),
        (Writer, "flush", StorageError("503"), "storage_seconds=0", 1),
        (LocalFileSystem, "cat_file", OSError(errno.EBUSY, "Slow down"), "", 2),
        (LocalFileSystem, "open", TimeoutError(), "problems.path=broken.jsonl", 2),
    ],
)
def test_a_fault_is_final_only_if_it_must_recur(
    run, owner, method, error, settings, status, monkeypatch
):
    monkeypatch.setattr(owner, method, raising(error))
    assert run(settings) == status


@pytest.mark.parametrize(
    ("error", "status"),
    [(hub_errors.HFValidationError("name"), FINAL), (hub_errors.LocalEntryNotFoundError(""), 2)],
)
def test_a_hub_that_is_down_is_no_bad_setting(run, error, status, monkeypatch):
    monkeypatch.setattr(DOWNLOAD, raising(error))
    assert run(HUB) == status


def test_a_signal_is_not_final(run, monkeypatch):
    monkeypatch.setattr(Driver, "_take", lambda driver, *_: driver.interrupt("interrupted"))
    assert run() == 1


def test_bad_usage_is_final_and_the_status_is_checked(run, monkeypatch):
    assert run("--no-such-option") == FINAL
    monkeypatch.setenv("ROLLOUT_FINAL_STATUS", "1")
    assert run() == 2


def test_an_error_from_another_process_remembers_that_its_cause_may_pass():
    error = UsageError("cannot read")
    error.__cause__ = ConnectionError()
    assert not over_the_wire(error).is_final and over_the_wire(UsageError("typo")).is_final
