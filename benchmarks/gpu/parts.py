"""The parts, each with its models and its jobs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

from benchmarks.gpu import agreement, beam, sampling, training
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


def _sampling(workload: sampling.Maker) -> Part:
    jobs = {"rollout": sampling.on_rollout, "bare": sampling.on_bare_vllm}
    return Part({"generator": QWEN3_8B}, {k: partial(job, workload) for k, job in jobs.items()})


PARTS = {
    "best-of-16": _sampling(sampling.best_of_16),
    "reasoning": _sampling(sampling.long_reasoning),
    "shepherd": _sampling(sampling.Shepherd),
    "beam": Part(
        {"generator": QWEN3_1_7B, "verifier": QWEN3_8B},
        {"rollout": partial(sampling.on_rollout, beam.workload_of), "bare": beam.on_bare_vllm},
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

    card = _card()
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("vllm", "torch"))
    setup, part = Setup(card, versions, trial.small), PARTS[trial.part]
    trial.save("setup", setup)
    for role, shape in part.models.items():
        folder = Path(trial.model(role))
        write_model(folder, TINY if setup.simulated else shape, role)
        if setup.simulated and part.only_vllm:
            write_config(folder, shape)  # The card takes its times from this, and reads no weights.


def _card() -> str:
    from vllm.platforms import current_platform

    if current_platform.is_cpu() or current_platform.is_unspecified():
        raise SystemExit("vLLM finds no GPU; this benchmark needs one, and vLLM's CUDA build")
    return current_platform.get_device_name()
