"""The parts, each with its models and its jobs."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.gpu import agreement, beam, sampling, traces, training
from benchmarks.gpu.sampling import ROLLOUT
from benchmarks.gpu.shapes import QWEN3_1_7B, QWEN3_8B, TINY, Shape
from benchmarks.gpu.trial import Setup, Trial, Turns

PREPARE = "prepare"
"""The job that every part begins with."""


@dataclass(frozen=True)
class Part:
    models: Mapping[str, Shape]
    """By role."""
    jobs: Mapping[str, Callable[[Trial], Turns]]
    only_vllm: bool = True
    """Whether nothing else loads the models, so that a simulated card can run their real shapes."""
    replays: bool = False
    """Whether the simulated card writes the recorded traces."""
    why_not: Callable[[Trial, Setup], str | None] = lambda trial, setup: None


def _sampling(workload: sampling.Maker, **more: Any) -> Part:
    jobs = {"rollout": sampling.on_rollout, "bare": sampling.on_bare_vllm}
    jobs = {name: partial(job, workload) for name, job in jobs.items()}
    return Part({"generator": QWEN3_8B}, jobs, **more)


def _side(name: str, workload: Callable[..., Any], **settings: Any) -> Callable[[Trial], Turns]:
    """Rollout, with these settings of the workload."""
    return partial(sampling.on_rollout, partial(workload, **settings), side=name)


_many_beams = partial(beam.workload_of, problems=256)

PARTS = {
    "best-of-16": _sampling(sampling.best_of_16),
    "reasoning": _sampling(sampling.long_reasoning),
    "traces": _sampling(traces.Recorded, replays=True, why_not=traces.why_not_replay),
    "speculation": Part(
        {},
        {
            "bare": partial(sampling.on_bare_vllm, traces.Recorded),
            "speculation": _side(f"{ROLLOUT}, speculation", traces.Recorded, **traces.SPECULATION),
            "fp8": _side(
                f"{ROLLOUT}, speculation and an fp8 cache", traces.Recorded, **traces.FP8_CACHE
            ),
        },
        why_not=traces.why_not_speculate,
    ),
    "shepherd": _sampling(sampling.Shepherd),
    "long-shepherd": _sampling(sampling.long_shepherd),
    "beam": Part(
        {"generator": QWEN3_1_7B, "verifier": QWEN3_8B},
        {"rollout": partial(sampling.on_rollout, beam.workload_of), "bare": beam.on_bare_vllm},
    ),
    "many-beams": Part(
        {"generator": QWEN3_1_7B, "verifier": QWEN3_8B},
        {
            "rollout": _side(ROLLOUT, _many_beams),
            "small-blocks": _side(
                f"{ROLLOUT}, with blocks of 16 tokens", _many_beams, **beam.SMALL_BLOCKS
            ),
            "bare": partial(beam.on_bare_vllm, sides=[beam.ONE_AT_A_TIME]),
        },
    ),
    "agreement": Part(
        {"verifier": QWEN3_8B},
        {engine: partial(agreement.score, engine) for engine in agreement.ENGINES},
        only_vllm=False,
    ),
    "training": Part({"verifier": QWEN3_1_7B}, {"train": training.one_step}, only_vllm=False),
}


def prepare(trial: Trial) -> None:
    """Record the card, and write the part's models."""
    from benchmarks.gpu.models import write_config, write_model
    from benchmarks.gpu.vocabulary import save_tokenizer, train_tokenizer

    card = _card()
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("vllm", "torch"))
    speed = float(os.environ.get("SIMULATED_CARD_SPEED", 1))
    setup, part = Setup(card, versions, trial.small, speed=speed), PARTS[trial.part]
    setup = replace(setup, skipped=part.why_not(trial, setup))
    trial.save("setup", setup)
    if setup.skipped:
        return
    trial.scratch.mkdir(exist_ok=True)
    for role, shape in part.models.items():
        folder = Path(trial.model(role))
        write_model(folder, TINY if setup.simulated else shape, role)
        if part.replays:
            texts = [text for row in traces.recorded() for text in row["completions"]]
            save_tokenizer(folder, train_tokenizer(texts))
        if setup.simulated and part.only_vllm:
            write_config(folder, shape)  # The card takes its times from this, and reads no weights.


def _card() -> str:
    from vllm.platforms import current_platform

    if current_platform.is_cpu() or current_platform.is_unspecified():
        raise SystemExit("vLLM finds no GPU; this benchmark needs one, and vLLM's CUDA build")
    return current_platform.get_device_name()
