"""One worker's part of a training, on the trainer of transformers."""

import math
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from rollout.errors import FinalCause, RunStopped
from rollout.models.files import fetch
from rollout.models.loading import pick_device
from rollout.models.machine import cores, cpu_has_bfloat16
from rollout.training.dataset import Dataset, Rows
from rollout.training.job import TrainingJob
from rollout.training.learner import Learner
from rollout.training.output import TrainingOutput, TrainingProgress, TrainingResult

_REPORT_SECONDS = 5.0
_LEAST_PROBED = 32
_EAGER_TOKENS = 1024
"""On a CPU, fused attention has a slow backward pass in bfloat16, so only long rows get it."""


def fit(job: TrainingJob) -> None:
    """Train from the job's checkpoint to the end. The first worker writes the output."""
    config, training = job.config, job.config.training
    on_gpu = pick_device(config.base).type == "cuda"
    if not on_gpu:
        torch.set_num_threads(max(cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1))
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    transformers.set_seed(config.seed)
    bfloat16 = _has_bfloat16(on_gpu) if training.bfloat16 is None else training.bfloat16
    learner = Learner(config, fetch(config.base), torch.bfloat16 if bfloat16 else torch.float32)
    if bfloat16 and not on_gpu and job.train.lengths.max() <= _EAGER_TOKENS:
        learner.model.set_attn_implementation("eager")
    if on_gpu if training.gradient_checkpointing is None else training.gradient_checkpointing:
        learner.model.gradient_checkpointing_enable({"use_reentrant": False})

    with tempfile.TemporaryDirectory(prefix="rollout-train-") as scratch:
        keeper = _Keeper(job)
        trainer = _Trainer(
            model=learner,
            args=_arguments(job, scratch, on_gpu, bfloat16),
            train_dataset=_Shares(job),
            data_collator=lambda batch: batch[0],
            callbacks=[keeper],
        )
        assert trainer.args.world_size == training.workers, "the workers have not met"
        trainer.remove_callback(transformers.PrinterCallback)
        if job.checkpoint:
            keeper.output.restore(job.checkpoint, Path(scratch, "restored"))
        try:
            if config.kind != "generator" and not job.checkpoint:
                with torch.autocast(trainer.args.device.type, torch.bfloat16, bfloat16):
                    _probe(job, learner)
            trainer.train(job.checkpoint and str(Path(scratch, "restored")))
        except torch.OutOfMemoryError as error:
            raise RunStopped(
                "the GPU ran out of memory; lower training.micro_batch_tokens, or train with "
                "training.lora_rank or a lower training.max_length"
            ) from error
        if trainer.is_world_process_zero():
            _finish(job, trainer, learner, keeper, Path(scratch, "model"))


class _Shares(torch.utils.data.Dataset[dict[str, Any]]):
    """Each worker's share of each step, in pieces that fit in memory. Workers are averaged."""

    def __init__(self, job: TrainingJob) -> None:
        self._data, self._training = job.train, job.config.training
        size = self._training.batch_size
        self._batches = job.train.batches(job.steps, size, job.config.seed)
        # One scale for all steps, so that a target counts the same in a short and a long batch.
        self._scale = self._training.workers * len(job.train) / size

    def __len__(self) -> int:
        return len(self._batches) * self._training.workers

    def __getitem__(self, index: int) -> dict[str, Any]:
        step, worker = divmod(index, self._training.workers)
        rows = self._batches[step, worker :: self._training.workers]
        pieces = self._data.pieces(rows, self._training.micro_batch_tokens)
        return {"pieces": [_tensors(self._data, piece, self._scale) for piece in pieces]}


class _Trainer(transformers.Trainer):  # type: ignore[misc]
    def training_step(self, model: Any, inputs: dict[str, Any], *_: Any) -> Any:
        """The trainer's own accumulation would cut every batch as finely as the longest."""
        *earlier, last = inputs["pieces"]
        step = super().training_step
        with self.accelerator.no_sync(model):
            loss = sum(step(model, piece) for piece in earlier)
        return loss + step(model, last)


class _Keeper(transformers.TrainerCallback):  # type: ignore[misc]
    """Reports progress, and moves a checkpoint to the output whenever one is due."""

    def __init__(self, job: TrainingJob) -> None:
        self.output, self.checkpoint = TrainingOutput(job.config.output or ""), job.checkpoint
        self._job = job
        self._began = self._saved = time.monotonic()
        self._reported = -math.inf

    def progress(self, state: Any) -> TrainingProgress:
        earlier, training = self._job.checkpoint, self._job.config.training
        seconds = time.monotonic() - self._began
        hours = seconds * training.workers * (training.gpus or 0) / 3600
        if earlier:
            seconds, hours = seconds + earlier.seconds, hours + earlier.gpu_hours
        recent = _losses(state.log_history[-20:])
        loss = sum(recent) / len(recent) if recent else None
        return TrainingProgress(state.global_step, self._job.steps, loss, seconds, hours)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        waited = torch.tensor(time.monotonic() - self._saved, device=args.device)
        if args.world_size > 1:
            torch.distributed.broadcast(waited, 0)  # All must save, or none.
        due = waited.item() >= self._job.config.training.checkpoint_seconds
        control.should_save = due and state.global_step < state.max_steps

    def on_log(self, args: Any, state: Any, control: Any, logs: Any, **_: Any) -> None:
        if not all(math.isfinite(logs.get(key, 0)) for key in ("loss", "grad_norm")):
            cause = FinalCause(
                f"the loss or its gradient is not finite at step {state.global_step}; start again "
                "with a lower training.learning_rate, or with training.bfloat16=false"
            )
            raise RunStopped(cause)
        if state.is_world_process_zero and time.monotonic() - self._reported >= _REPORT_SECONDS:
            self._reported = time.monotonic()
            self.output.report(self.progress(state))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        if state.is_world_process_zero:
            at = self.progress(state)
            self.checkpoint = self.output.save(folder, self._job.settings, at, self.checkpoint)
        shutil.rmtree(folder, ignore_errors=True)
        self._saved = time.monotonic()


def _arguments(job: TrainingJob, scratch: str, on_gpu: bool, bfloat16: bool) -> Any:
    training = job.config.training
    return transformers.TrainingArguments(
        output_dir=scratch,
        max_steps=job.steps,
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        learning_rate=training.learning_rate,
        lr_scheduler_type=training.schedule.replace("constant", "constant_with_warmup"),
        warmup_steps=training.warmup,
        weight_decay=training.weight_decay,
        seed=job.config.seed,
        bf16=bfloat16,
        use_cpu=not on_gpu,
        ddp_backend=None if on_gpu or training.workers == 1 else "gloo",
        ddp_broadcast_buffers=False,
        dataloader_pin_memory=on_gpu,
        remove_unused_columns=False,
        save_strategy="no",
        logging_steps=1,
        logging_nan_inf_filter=False,
        disable_tqdm=True,
        report_to="none",
    )


def _probe(job: TrainingJob, learner: Learner) -> None:
    data, config = job.train, job.config
    # Not the first batches' rows, whose loss would then look lower than it is.
    chosen = np.random.default_rng([config.seed, 1]).permutation(len(data))[: config.probe_rows]
    if len(chosen) >= _LEAST_PROBED:
        pieces = data.pieces(chosen, config.training.micro_batch_tokens)
        learner.probe(
            _tensors(data, rows, len(data)) | {"rows": torch.tensor(rows)} for rows in pieces
        )


def _finish(
    job: TrainingJob, trainer: Any, learner: Learner, keeper: _Keeper, scratch: Path
) -> None:
    held_out = None
    if job.validation:
        held_out = _validation_loss(job, job.validation, learner, trainer.args.device)
    learner.save(scratch)
    end = keeper.progress(trainer.state)
    result = TrainingResult(
        settings=job.settings,
        data=job.config.data or "",
        rows=len(job.train),
        skipped=job.skipped,
        steps=end.step,
        validation_loss=held_out,
        seconds=end.seconds,
        gpu_hours=end.gpu_hours,
        losses=_losses(trainer.state.log_history),
    )
    keeper.output.finish(scratch, result, keeper.checkpoint)


@torch.no_grad()
def _validation_loss(
    job: TrainingJob, data: Dataset, learner: Learner, device: torch.device
) -> float:
    learner.eval()
    total = 0.0
    for rows in data.pieces(np.arange(len(data)), job.config.training.micro_batch_tokens):
        piece = _tensors(data, rows, scale=1)
        total += learner(**{name: part.to(device) for name, part in piece.items()})["loss"].item()
    return total


def _tensors(data: Dataset, rows: Rows, scale: float) -> dict[str, torch.Tensor]:
    return {
        name: torch.from_numpy(part) for name, part in data.padded(rows, scale)._asdict().items()
    }


def _losses(history: list[dict[str, float]]) -> list[float]:
    return [entry["loss"] for entry in history if "loss" in entry]


def _has_bfloat16(on_gpu: bool) -> bool:
    if on_gpu:
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return cpu_has_bfloat16()
