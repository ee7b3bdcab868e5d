"""Memory, time and output of the commands that read long traces, at two sizes ten times apart.

    python -m benchmarks.memory [--problems 40] [--tokens 16000] [score] [reuse] [import] [export]

The traces are simulated, 16 for each problem. Memory is the peak over all of a command's processes,
Ray's included, with each shared page counted once. It needs Linux.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

import rollout
from benchmarks.scale import ROLLOUT
from rollout.store.run import Run

COMMANDS = ("score", "reuse", "import", "export")


class Measured(NamedTuple):
    memory: int
    seconds: float
    written: int


class Source:
    """A finished run, and its samples as a file to import."""

    def __init__(self, folder: Path, problems: int, tokens: int) -> None:
        self.folder, self.run, self.file = folder, folder / "run", folder / "samples.jsonl"
        self.settings = [
            *("problems.path=builtin:arithmetic", f"problems.limit={problems}", "strategy.n=16"),
            *("generator.engine=simulated", f"generator.simulation.thinking_tokens={tokens}"),
        ]
        with rollout.Session(*self.settings, local=True) as session:
            session.solve(output=str(self.run))
        with self.file.open("w") as file:
            for problem, samples in Run(self.run).records():
                texts = [sample.output for sample in samples]
                row = {"problem": problem.text, "answer": problem.gold, "completions": texts}
                print(json.dumps(row), file=file)

    def measure(self, command: str) -> Measured:
        output = self.folder / command
        arguments = {
            "score": ["score", self.run, "verifier.engine=simulated", f"output={output}"],
            "reuse": ["run", *self.settings, f"reuse={self.run}", f"output={output}"],
            "import": ["import", self.file, f"output={output}"],
            "export": ["export", self.run, "--format", "sft", "--to", output],
        }[command]
        began, peak = time.monotonic(), 0
        process = psutil.Popen([ROLLOUT, *arguments], stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.1)
        if process.returncode:
            sys.exit(f"{command} ended with status {process.returncode}")
        written = sum(path.stat().st_size for path in output.rglob("*.parquet"))
        return Measured(peak, time.monotonic() - began, written)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", help="by default, all four")
    parser.add_argument("--problems", type=int, default=40, help="the smaller size")
    parser.add_argument("--tokens", type=int, default=16_000, help="of each trace")
    options = parser.parse_args()
    if unknown := set(options.commands) - set(COMMANDS):
        parser.error(f"unknown command {unknown.pop()}")
    sizes = options.problems, 10 * options.problems
    print(f"Simulated, {sizes[0]} and {sizes[1]} problems of 16 x {options.tokens:,} tokens")
    with tempfile.TemporaryDirectory() as folder:
        sources = [Source(Path(folder, str(size)), size, options.tokens) for size in sizes]
        for command in options.commands or COMMANDS:
            small, large = (source.measure(command) for source in sources)
            print(
                f"{command}: memory {small.memory / 1e6:,.0f} and {large.memory / 1e6:,.0f} MB "
                f"({large.memory / small.memory:.2f} times), "
                f"time {small.seconds:.1f} and {large.seconds:.1f} s "
                f"({large.seconds / small.seconds:.1f} times), "
                f"output {small.written / 1e6:.2f} and {large.written / 1e6:.2f} MB "
                f"({large.written / small.written:.1f} times)",
                flush=True,
            )


if __name__ == "__main__":
    main()
