"""Self-training: rounds of generate, filter, train and evaluate."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from rollout.base.plugins import is_plugin
from rollout.config.fingerprint import fingerprint
from rollout.config.generator import GeneratorConfig
from rollout.config.run import MODEL_ROLES, RunConfig
from rollout.config.self_training import SelfTrainConfig
from rollout.config.strategy import StrategyConfig
from rollout.config.training import TrainConfig
from rollout.core.problem import Problem
from rollout.errors import FinalCause, RunStopped, UsageError, reworded
from rollout.exports.export import EmptyExport, export
from rollout.exports.formats.sft import Sft
from rollout.exports.options import ExportOptions
from rollout.exports.summary import ExportSummary
from rollout.prompts import PromptText
from rollout.runs.prepare import Prepared, output_folder, prepare
from rollout.runs.resolve import HasGpus, assume_gpus, resolve
from rollout.store.folder import Folder
from rollout.store.manifest import read_manifest
from rollout.store.run import Run
from rollout.strategies.quota import QuotaConfig
from rollout.strategies.revision import RevisionConfig
from rollout.strategies.rise import RiseConfig
from rollout.training.holdout import Holdout
from rollout.training.job import TrainingJob, row_limit
from rollout.training.rounds import Round, best, validation_figures
from rollout.training.stages import OnStage, Stages
from rollout.training.train import check_installed, train

Figures = dict[str, Any]


class SelfTraining:
    def __init__(
        self,
        config: SelfTrainConfig,
        execute: Callable[[Prepared], str | None],
        fit: Callable[[TrainingJob], None],
        has_gpus: HasGpus = assume_gpus,
        on_filtered: Callable[[ExportSummary], None] = lambda summary: None,
        on_stage: OnStage = lambda round, name, was_done: None,
    ) -> None:
        """Raises `UsageError` for what is wrong with any stage's settings, before one starts."""
        check_installed()
        folder = output_folder(config)
        self._execute, self._fit, self._url = execute, fit, folder.url
        self._on_filtered = on_filtered
        self._stages = Stages(folder, on_stage)
        stored = self._stages.settings
        kept = ("model", "revision", "chat")
        pins = {role: {key: stored.get(f"{role}.{key}") for key in kept} for role in MODEL_ROLES}
        config = _with_prompts_as_begun(config, stored)
        resolved = resolve(config, pins, has_gpus)
        if resolved.generator.engine in ("openai", "simulated"):
            raise UsageError("generator.engine: self-train needs a model's weights, to train them")
        self._config = replace(config, **{role: getattr(resolved, role) for role in MODEL_ROLES})
        row_limit(self._training(1))
        self._holdout = Holdout(config)
        self._stages.claim(fingerprint(resolved) | self._holdout.fingerprint)

    def run(self) -> list[Round]:
        config = self._config
        rounds = [self._round(0)]
        while len(rounds) <= config.rounds and len(rounds) - best(rounds).round <= config.patience:
            try:
                rounds.append(self._round(len(rounds)))
            except EmptyExport as error:
                cause = FinalCause(f"round {len(rounds)} has nothing to train on: {error}")
                raise RunStopped(cause) from None
        return rounds

    def _round(self, number: int) -> Round:
        stages = {"generate": self._generate, "filter": self._filter, "train": self._train}
        stages = (stages if number else {}) | {"evaluate": self._evaluate}
        done = [
            self._stages.once(number, name, partial(work, number)) for name, work in stages.items()
        ]
        figures = {key: value for stage in done for key, value in stage.items()}
        for key in figures.keys() & {"generated_tokens", "gpu_hours", "failed"}:
            figures[key] = sum(stage.get(key, 0) for stage in done)
        return Round(number, self._model(number).model or "", **figures)

    def _generate(self, number: int) -> Figures:
        run = replace(self._config.run, generator=self._model(number - 1))
        output = self._path(number, "generation")
        run = replace(run, strategy=self._drawing(output))
        return self._complete(run, output, self._holdout.trains)[1]

    def _drawing(self, output: str) -> StrategyConfig:
        """ReST-EM keeps a problem's first right solutions, so it need not draw the rest."""
        config, strategy = self._config, self._config.strategy
        kept = Sft.per_problem if config.per_problem is None else config.per_problem
        # An export prefers a higher score or reward, and then thinking that ended by itself.
        ranks = config.verifier or not config.grader.needs_gold or config.generator.thinking_tokens
        if strategy.name != "best_of_n" or ranks or not 0 < kept < strategy.n:
            return strategy
        begun = read_manifest(Folder(output))
        if begun and begun.config["strategy"]["name"] == strategy.name:
            return strategy
        return QuotaConfig("quota", strategy.n, strategy.select, right=kept)

    def _filter(self, number: int) -> Figures:
        config = self._config
        options = ExportOptions(
            format="rise" if config.method == "rise" else "sft",
            to=self._path(number, "data"),
            overwrite=True,
            validation=0,
            messages=True,
            per_problem=config.per_problem,
            tau=config.tau,
        )
        summary = export(Run(self._path(number, "generation")), options)
        self._on_filtered(summary)
        return {"rows": summary.rows["train"], "problems": summary.problems["train"]}

    def _train(self, number: int) -> Figures:
        result = train(self._training(number), self._fit)
        return {"rows": result.rows, "gpu_hours": result.gpu_hours}

    def _training(self, number: int) -> TrainConfig:
        """From the base model, so that one round's drift is not carried into the next."""
        config, base, training = self._config, self._config.generator, self._config.training
        factor = config.growth ** (number - 1)
        steps = training.steps and round(training.steps * factor)
        shared = ("model", "revision", "weights", "trust_remote_code", "chat", "template_options")
        return TrainConfig(
            output=self._path(number, "model"),
            seed=config.seed,
            data=self._path(number, "data"),
            training=replace(training, steps=steps, epochs=training.epochs * factor),
            **{key: getattr(base, key) for key in shared},
        )

    def _evaluate(self, number: int) -> Figures:
        config, asked = self._config, self._config.evaluation
        strategy = StrategyConfig(n=asked.n)
        if multi_turn := isinstance(config.strategy, RiseConfig):
            window = config.strategy.window
            strategy = RevisionConfig("revision", chains=asked.n, length=asked.turns, window=window)
        run = replace(
            config.run,
            problems=config.validation or config.problems,
            strategy=strategy,
            generator=replace(self._model(number), temperature=asked.temperature),
            completer=None,
            teacher=None,
            verifier=None,
        )
        done, figures = self._complete(
            run, self._path(number, "evaluation"), self._holdout.validates
        )
        return figures | {"validation": validation_figures(done, multi_turn)}

    def _complete(
        self, config: RunConfig, output: str, keep: Callable[[Problem], bool]
    ) -> tuple[Run, Figures]:
        """Problems that fail get a second try. Then the loop goes on without them."""
        for _ in range(2):
            prepared = prepare(replace(config, output=output), keep)
            if stopped := self._execute(prepared):
                said = f"{output} stopped: {stopped}; run the same command to resume"
                raise RunStopped(reworded(stopped, said))
            if not prepared.writer.failed:
                break
        run = Run(output)
        status = run.status()
        if not status.problems_done:
            raise RunStopped(f"every problem of {output} failed: {run.failures()[0].message}")
        if status.problems_failed:
            log = logging.getLogger("rollout")
            log.warning("%d problems failed; see %s/errors/", status.problems_failed, output)
        # A kill loses the last count of what was spent.
        tokens = max(status.spent_tokens, status.generated_tokens or 0)
        cost = {"generated_tokens": tokens, "gpu_hours": status.gpu_hours}
        return run, cost | {"failed": status.problems_failed}

    def _model(self, number: int) -> GeneratorConfig:
        base = self._config.generator
        if not number:
            return base
        trained = self._path(number, "model")
        return replace(base, model=trained, revision=None, weights=None, weights_revision=None)

    def _path(self, number: int, name: str) -> str:
        return f"{self._url}/round-{number}/{name}"


def _with_prompts_as_begun(config: SelfTrainConfig, stored: Mapping[str, Any]) -> SelfTrainConfig:
    """A loop that is resumed keeps the shipped templates of the release that began it."""
    verifier, judges_by = config.verifier, stored.get("verifier.prompt_text")
    if verifier and not (verifier.prompt or verifier.prompt_text):
        verifier = replace(verifier, prompt_text=judges_by)
    prompts = {
        name: PromptText(stored[f"prompts.{name}"])
        for name in ("solve", *config.strategy.needs().prompts)
        # A function's template depends on whether the input has golds, so each run settles it.
        if f"prompts.{name}" in stored and not is_plugin(config.grader.name)
    }
    return replace(config, verifier=verifier, prompts=prompts | config.prompts)
