"""Searches through long reasoning: how their cost grows with its length (simulated).

    python -m benchmarks.long_beam

Each strategy runs at `--tokens` and at a tenth of it, in a new process with the real driver,
scheduler, pools, journal and Parquet. What would pass between processes is pickled. The models
are stand-ins that take no time, and write paragraphs of random words with their token ids.

`--ray` instead runs the long search on Ray, with models that take their time, and divides the
tokens by the CPU time of the scheduler's process. One GPU is taken to generate `--gpu-tokens` a
second.
"""

import argparse
import asyncio
import gc
import json
import pickle
import random
import resource
import string
import subprocess
import sys
import tempfile
import time
from array import array
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import report
from rollout.core.generation import ID_BYTES, Completion
from rollout.core.scoring import Scores
from rollout.loading.load import load
from rollout.runs.prepare import prepare
from rollout.serving import Capacity
from rollout.store.run import Run
from rollout_actors.driver.driver import Driver
from rollout_actors.local import LocalReplica
from rollout_actors.pool.pools import Pools
from rollout_actors.protocol import GC_THRESHOLDS
from rollout_actors.scheduler import Scheduler
from rollout_actors.wire import Receiver, Sender

STEP_TOKENS = range(32, 97)
_rng = random.Random(0)
WORDS = [
    "".join(_rng.choices(string.ascii_lowercase, k=_rng.randint(1, 6))) + " " for _ in range(4096)
]
GOALS = {
    "peak bytes of memory": 1.5,
    "CPU seconds": 12,
    "bytes between processes": 12,
    "bytes of Parquet": 12,
}
STRATEGIES = {
    "beam": {"n": 16, "depth": 10_000},
    "dvts": {"n": 16, "depth": 10_000},
    "lookahead": {"n": 16, "depth": 10_000},
    "shepherd": {"n": 2, "rollouts": 4},
}


class Thinker:
    """Reasons for `simulation.thinking_tokens`, and answers. Its work grows with what it adds."""

    capacity = Capacity(256)
    progress = 0

    def __init__(self, config):
        self._settings = config.simulation

    async def run(self, request):
        rng, prefix = random.Random(request.seed), request.prefix
        before = len(prefix.ids) // ID_BYTES
        words, finish = [] if before else ["<think>\n"], "pause"
        while finish == "pause":
            if before + len(words) >= self._settings.thinking_tokens:
                words += ["</think>\n\n", f"The answer is \\boxed{{{rng.randint(0, 1)}}}."]
                finish = "stop"
            else:
                words += [*rng.choices(WORDS, k=rng.choice(STEP_TOKENS) - 1), "so.\n\n"]
                if request.sampling.stop:
                    break
        ids, offsets = array("i", [hash(word) % 150_000 for word in words]), array("i")
        for word in words if request.offsets else ():
            offsets.append(len(word) + (offsets[-1] if offsets else 0))
        if self._settings.token_seconds:
            await asyncio.sleep(len(words) * self._settings.token_seconds)
        self.progress += len(words)
        text = "".join(words)
        return Completion(text, finish, before, len(words), None, ids.tobytes(), offsets.tobytes())

    async def close(self):
        pass


class Guesser:
    """Gives each new step a random score."""

    capacity = Capacity(256)
    progress = 0

    def __init__(self, config):
        pass

    async def run(self, request):
        new = request.steps[len(request.known) :]
        scores = (*request.known, *(random.Random(step).random() for step in new))
        tokens = sum(step.count(" ") + 1 for step in new)
        self.progress += tokens
        return Scores("scored", scores[-1], scores, tokens)

    async def close(self):
        pass


def config_of(strategy, tokens, problems, output, token_seconds=0.0, replicas=1):
    source = Path(output).with_suffix(".jsonl")
    rows = ({"problem": f"Is it 0 or 1, in case {i}?", "answer": "1"} for i in range(problems))
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))
    simulation = {"thinking_tokens": tokens, "token_seconds": token_seconds}
    pool = {"min_replicas": replicas, "max_replicas": replicas}
    settings = {
        "output": output,
        "problems": {"path": str(source)},
        "strategy": {"name": strategy, **STRATEGIES[strategy]},
        "generator": {"engine": "benchmarks.long_beam:Thinker", "simulation": simulation, **pool},
    }
    if strategy != "shepherd":
        settings["verifier"] = {"engine": "benchmarks.long_beam:Guesser"}
        settings["steps"] = {"reasoning": True}
    return load(settings)


def in_this_process(args):
    """Prints the figures of one run."""
    counts = Counter()

    def sent(data):
        counts["bytes between processes"] += len(data)
        return data

    class Replica(LocalReplica):
        def __init__(self, spec):
            super().__init__(spec)
            self._sender, self._receiver = Sender(), Receiver()

        async def submit(self, mail):
            await super().submit(self._receiver.loads(sent(self._sender.dumps(mail))))

        async def collect(self):
            return pickle.loads(sent(pickle.dumps(await super().collect())))

    class Remote(Scheduler):
        async def exchange(self, tasks):
            tasks = pickle.loads(sent(pickle.dumps(tasks)))
            return pickle.loads(sent(pickle.dumps(await super().exchange(tasks))))

    async def drive(tokens, problems, output):
        job = prepare(config_of(args.strategy, tokens, problems, output))
        began = time.process_time()
        driver = Driver(job.config, job.stage, job.writer, job.todo, job.reuse)
        if cause := await driver.run(Remote(pools)) or Run(output).failures():
            raise SystemExit(f"the run did not finish: {cause}")
        counts["CPU seconds"] = time.process_time() - began

    async def both(folder):
        nonlocal pools
        pools = Pools(Replica)
        await drive(min(args.one, 1000), 1, f"{folder}/warm")
        counts.clear()
        await drive(args.one, 1, f"{folder}/run")
        await pools.close()

    pools = None
    gc.set_threshold(*GC_THRESHOLDS)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(both(folder))
        counts["peak bytes of memory"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        shards = Path(folder).glob("run/samples/*")
        counts["bytes of Parquet"] = sum(shard.stat().st_size for shard in shards)
        counts["tokens"] = Run(f"{folder}/run").status().generated_tokens
    print(json.dumps(counts))


def growth(args):
    for strategy in args.strategies:
        figures = []
        for tokens in (args.tokens // 10, args.tokens):
            command = [sys.executable, "-m", "benchmarks.long_beam", "--strategy", strategy]
            command += ["--one", str(tokens)]
            outputs = [subprocess.check_output(command) for _ in range(args.repeats)]
            runs = [json.loads(output) for output in outputs]
            figures.append({name: median(run[name] for run in runs) for name in runs[0]})
        short, long = figures
        print(f"{strategy}, at {args.tokens // 10:,} and {args.tokens:,} tokens (simulated)")
        for name in ("tokens", *GOALS):
            ratio, style = long[name] / short[name], ",.0f" if short[name] > 100 else ".3f"
            line = f"  {name}: {short[name]:{style}} and {long[name]:{style}}, {ratio:.2f} times"
            if strategy == "beam" and name in GOALS:
                line += (
                    f"; {'meets' if ratio <= GOALS[name] else 'MISSES'} the goal of {GOALS[name]}"
                )
            print(line, flush=True)


def on_ray(args):
    import psutil

    from benchmarks.runs import Runs

    def scheduler_seconds():
        children = psutil.Process().children(recursive=True)
        [scheduler] = [each for each in children if each.name().startswith("ray::Scheduler")]
        return sum(scheduler.cpu_times()[:2])

    with Runs() as runs:
        config = partial(
            config_of, args.strategy, output=f"{runs.folder}/input", replicas=args.replicas
        )
        runs.execute(config(100, 1, token_seconds=args.token_seconds))
        before = scheduler_seconds()
        run, seconds = runs.execute(
            config(args.tokens, args.problems, token_seconds=args.token_seconds)
        )
        used = scheduler_seconds() - before
        tokens = run.status().generated_tokens
    print(f"{tokens:,} tokens in {seconds:.1f} s, for {used:.2f} CPU seconds of the scheduler")
    label = f"GPUs of {args.gpu_tokens:,} tokens a second that one scheduler feeds (simulated)"
    report(label, [tokens / used / args.gpu_tokens], 100)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tokens", type=int, default=16_000)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ray", action="store_true")
    parser.add_argument("--strategy", choices=STRATEGIES, default="beam", help="with --ray")
    parser.add_argument("--problems", type=int, default=4, help="with --ray")
    parser.add_argument("--replicas", type=int, default=1, help="with --ray")
    parser.add_argument("--token-seconds", type=float, default=0.001, help="with --ray")
    parser.add_argument("--gpu-tokens", type=int, default=2500, help="with --ray")
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    (in_this_process if args.one else on_ray if args.ray else growth)(args)


if __name__ == "__main__":
    main()
