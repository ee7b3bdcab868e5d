"""Runs a job in a process of its own, so that the next one finds the GPU empty."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from benchmarks.gpu.parts import PARTS
from benchmarks.gpu.traces import traces_file
from benchmarks.gpu.trial import Trial

ROOT = Path(__file__).parents[2]
_DYING_SECONDS = 10
_OFFLINE = {
    "RAY_ADDRESS": "local",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # A second engine would be forked from threads.
}


def run_job(trial: Trial, job: str, deadline: float) -> bool:
    """Whether it succeeded. If not, its outcome has the cause."""
    arguments = [trial.root, trial.part, int(trial.small), trial.until, trial.real_model]
    arguments += [trial.turns, job]
    command = [sys.executable, "-m", "benchmarks.gpu.job", *map(str, arguments)]
    began = time.time()
    with trial.log(job).open("w") as log:
        status = run_until(command, deadline, log, _for_a_simulated_card(trial))
    outcome = trial.outcome(job)
    if status != 0 and not outcome.failure:
        outcome.failure = "out of time" if status is None else f"exit status {status}"
        trial.save(job, outcome)
    ending = outcome.failure or "done"
    print(f"{trial.part}, {job}, after {time.time() - began:.0f} s: {ending}", file=sys.stderr)
    return status == 0


def _for_a_simulated_card(trial: Trial) -> dict[str, str]:
    variables = {"SIMULATED_CARD_LOG": str(trial.steps)}
    if PARTS[trial.part].replays:
        variables["SIMULATED_CARD_TRACES"] = str(traces_file() or "")
    return variables


def run_until(
    command: Sequence[str],
    deadline: float,
    log: IO[str],
    variables: Mapping[str, str] | None = None,
) -> int | None:
    """The exit status, or None if time ran out. Nothing that the command started outlives it."""
    # Rollout would spread two models over two GPUs, and bare vLLM would not.
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    environment = os.environ | _OFFLINE | {"CUDA_VISIBLE_DEVICES": first_gpu, **(variables or {})}
    process = psutil.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=ROOT, env=environment
    )
    family = {process}
    try:
        while process.poll() is None and time.time() < deadline:
            time.sleep(0.5)
            # Noted as they appear, since the children of a process that crashed cannot be traced.
            with contextlib.suppress(psutil.NoSuchProcess):
                family.update(process.children(recursive=True))
        return process.poll()
    finally:
        _kill(family)
        process.poll()


def _kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    patience = time.time() + _DYING_SECONDS
    while any(map(_holds_memory, processes)) and time.time() < patience:
        time.sleep(0.1)


def _holds_memory(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
