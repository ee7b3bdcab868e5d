"""Best-of-16 on competition problems whose long reasoning was recorded from Qwen3-8B.

The simulated card replays the recorded traces. A real one runs the model that `--model` names,
since speculation gains nothing on a stand-in's noise.
"""

import json
import os
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.gpu.trial import Setup, Trial
from benchmarks.harness import WARM_UP
from benchmarks.runs import Workload
from rollout.config.run import RunConfig
from rollout.core.problem import Problem

_PROBLEMS, _MAX_TOKENS = 8, 32_768
_SMALL_PROBLEMS, _SMALL_TOKENS = 2, 400

SPECULATION = {"engine": "vllm", "speculation": True}
FP8_CACHE = SPECULATION | {"engine_args": {"kv_cache_dtype": "fp8"}}


def traces_file() -> Path | None:
    folder = os.environ.get("ROLLOUT_TEST_DATA")
    return Path(folder, "traces", "qwen3_8b.jsonl").resolve() if folder else None


def recorded() -> list[dict[str, Any]]:
    """Rows with a `problem`, its `answer` and its `completions`."""
    with traces_file().open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def why_not_replay(trial: Trial, setup: Setup) -> str | None:
    return _why_no_traces() if setup.simulated else "only the simulated card replays traces"


def why_not_speculate(trial: Trial, setup: Setup) -> str | None:
    if setup.simulated:
        return "needs a real GPU"
    return _why_no_traces() if trial.real_model else "needs --model"


def _why_no_traces() -> str | None:
    path = traces_file()
    return None if path and path.exists() else "needs traces/qwen3_8b.jsonl in ROLLOUT_TEST_DATA"


class Recorded(Workload):
    """Each pair draws its own problems. `generator` has further keys of that section."""

    def __init__(self, trial: Trial, **generator: Any) -> None:
        self._scratch, self._rows = trial.scratch, recorded()
        self._count = _SMALL_PROBLEMS if trial.small else _PROBLEMS
        generator |= {
            "model": trial.model("generator"),
            "max_tokens": _SMALL_TOKENS if trial.small else _MAX_TOKENS,
            "temperature": 0.6,
            "top_p": 1.0,
            "top_k": 0,  # As on the bare side.
        }
        super().__init__(self._count, strategy={"n": 16}, generator=generator)

    def of(self, pair: int, *changes: Mapping[str, Any]) -> RunConfig:
        rows = [{"id": p.id, "problem": p.text, "answer": p.gold} for p in self.problems(pair)]
        path = self._scratch / f"problems{pair}.jsonl"
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return super().of(pair, {"problems": {"path": str(path)}}, *changes)

    def problems(self, pair: int) -> list[Problem]:
        if pair == WARM_UP:
            return [Problem("warm-up", "What is 2 + 3?", "5")]
        drawn = random.Random(pair).sample(list(enumerate(self._rows)), self._count)
        return [Problem(str(index), row["problem"], row["answer"]) for index, row in drawn]
