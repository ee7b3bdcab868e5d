"""Simulated generators for runs on real Ray, steered through a folder that the test owns."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from rollout.engines.simulated import SimulatedGenerator
from rollout.errors import EngineDied


class Watched(SimulatedGenerator):
    """Logs each finished request. A file named `hang` or `engine-dies` breaks one replica, and
    the text in a file named `poison` kills every replica that is sent it."""

    def __init__(self, config):
        super().__init__(config)
        self._folder = Path(config.engine_args["folder"])
        self._log = open(self._folder / f"{os.getpid()}.log", "a", buffering=1)  # noqa: SIM115
        poison = self._folder / "poison"
        self._poison = poison.read_text() if poison.exists() else None
        self._broken = None

    async def run(self, request):
        if self._poison and self._poison in request.messages[0].content:
            os._exit(1)
        for fault in ("hang", "engine-dies"):
            with contextlib.suppress(FileNotFoundError):
                (self._folder / fault).unlink()
                self._broken = fault
        if self._broken == "hang":
            await asyncio.Event().wait()
        if self._broken:
            raise EngineDied("its child has gone")
        completion = await super().run(request)
        gpus = os.environ.get("CUDA_VISIBLE_DEVICES") or "-"
        self._log.write(f"{time.time()} {request.seed} {gpus}\n")
        return completion


class NeverLoads:
    def __init__(self, config):
        raise MemoryError("the weights do not fit")


def watched(folder):
    folder.mkdir(exist_ok=True)
    return (
        "generator.engine=tests.support.watched:Watched",
        f"generator.engine_args.folder={folder}",
    )


def served(folder):
    """For each replica's process id, the time, seed and GPUs of each request that it finished."""
    logs = {int(log.stem): log.read_text().split("\n")[:-1] for log in folder.glob("*.log")}
    return {pid: [line.split() for line in lines] for pid, lines in logs.items() if lines}
