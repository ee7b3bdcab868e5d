"""Time and memory of a simulated run at two sizes, ten times apart, and of resuming after a kill.

    python -m benchmarks.scale [PROBLEMS]      (the smaller size; 100,000 by default)

It runs the `rollout` command on a Ray of its own. The writer is a thread of the driver.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

ROLLOUT = str(Path(sys.executable).parent / "rollout")
SETTINGS = ("problems.path=builtin:arithmetic", "generator.engine=simulated", "strategy.n=4")


@dataclass
class Measured:
    seconds: float
    first_work: float
    peak_bytes: dict[str, int]


def run(output: Path, problems: int, kill: bool = False) -> Measured:
    """With `kill`, it ends in SIGKILL a few seconds after its first results."""

    def attempts() -> int:
        return len(list(output.glob("attempts/*.json")))

    began, earlier, first_work, peaks = time.monotonic(), attempts(), None, {}
    command = [ROLLOUT, "run", *SETTINGS, f"problems.limit={problems}", f"output={output}"]
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL)
    watched = {"driver and writer": driver}
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):
            if "scheduler" not in watched:
                for process in driver.children(recursive=True):
                    if "".join(process.cmdline()).startswith("ray::Scheduler"):
                        watched["scheduler"] = process
            for name, process in watched.items():
                memory = process.memory_info()
                # Less the shared pages: those are Ray's object store, and libraries.
                peaks[name] = max(peaks.get(name, 0), memory.rss - getattr(memory, "shared", 0))
        if first_work is None and attempts() > earlier:
            first_work = time.monotonic() - began
        if kill and first_work and time.monotonic() - began > first_work + 5:
            for process in [driver, *driver.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        time.sleep(0.25)
    if driver.returncode and not (kill and first_work):
        sys.exit(f"the run ended with status {driver.returncode}")
    seconds = time.monotonic() - began
    return Measured(seconds, first_work or seconds, peaks)


def main(small: int) -> None:
    large = 10 * small
    with tempfile.TemporaryDirectory() as folder:
        outputs = {size: Path(folder, str(size)) for size in (small, large)}
        runs = {size: run(output, size) for size, output in outputs.items()}
        run(outputs[large], large + small, kill=True)
        resumed = run(outputs[large], large + small, kill=True)
        began = time.monotonic()
        status = json.loads(subprocess.check_output([ROLLOUT, "status", outputs[large], "--json"]))
        status_seconds = time.monotonic() - began
        shards = len(list(outputs[large].glob("samples/*.parquet")))

    print("Simulated, n=4")
    for size, measured in runs.items():
        memory = ", ".join(f"{name} {b / 1e6:.0f} MB" for name, b in measured.peak_bytes.items())
        print(
            f"{size:,} problems: {measured.seconds:.0f} s, {4 * size / measured.seconds:,.0f} "
            f"requests/s, first results after {measured.first_work:.0f} s; peak: {memory}"
        )
    print(f"Ten times the work took {runs[large].seconds / runs[small].seconds:.1f} times as long")
    for name, peak in runs[small].peak_bytes.items():
        growth = (runs[large].peak_bytes[name] - peak) / (large - small)
        print(f"The {name} grew by {growth:.0f} bytes a problem")
    print(
        f"Killed while growing by a tenth, it resumed with results after {resumed.first_work:.0f} s"
    )
    print(
        f"Status of {status['problems_done']:,} problems in {shards} shards: {status_seconds:.1f} s"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
