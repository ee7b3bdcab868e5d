"""Examples as token ids, built by the same code that builds a replica's."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rollout.config.training import TrainConfig
from rollout.config.verifier import VerifierConfig
from rollout.core.messages import Message
from rollout.core.reasoning import as_own_output
from rollout.errors import RequestError
from rollout.exports.layout import template_id
from rollout.models.chat import ChatTokenizer
from rollout.models.settings import check_template_options
from rollout.training.dataset import Tokens
from rollout.training.examples import LabelledSteps, TrainedTurn
from rollout.verifiers.formats.format import SLOT
from rollout.verifiers.scoring import load_format

VERIFIER_FORMAT = "step_classifier"


class TurnEncoder:
    """The template is rendered only up to the reply, so it cannot strip the reply's reasoning."""

    def __init__(self, config: TrainConfig, folder: Path) -> None:
        self._tokenizer = tokenizer = ChatTokenizer(folder, config.chat, config.trust_remote_code)
        self._options = config.template_options
        check_template_options(tokenizer.template, self._options)
        self._end = _end_of_turn(tokenizer, self._options)

    def __call__(self, turn: TrainedTurn) -> Tokens:
        tokenizer = self._tokenizer
        if turn.template not in (None, template_id(tokenizer.template)):
            raise RequestError(
                "the prompt is written in another model's chat template; export it again, with "
                "--model naming the model to train"
            )
        output = turn.completion
        if isinstance(turn.prompt, str):
            ids = (
                self._rendered(turn.prompt)
                if turn.template
                else tokenizer.encode_prompt(turn.prompt)
            )
            output = output.removesuffix(tokenizer.token_bytes(self._end).decode())
        else:
            ids, opened = tokenizer.render(turn.prompt, self._options)
            output = as_own_output(output, False, opened, tokenizer.template or "", tokenizer.tags)
        reply = [*tokenizer.encode_prefix(output), self._end]
        return Tokens([*ids, *reply], predicted=len(reply))

    def _rendered(self, prompt: str) -> tuple[int, ...]:
        """An export leaves out a BOS that the tokenizer adds. It is back if the template has it."""
        tokenizer = self._tokenizer
        had_bos = (
            tokenizer.bos and tokenizer.render([Message("user", "?")]).ids[:1] == tokenizer.bos
        )
        start = tokenizer.tokenizer.bos_token if had_bos else ""
        return tuple(tokenizer.encode_markup(start + prompt, start=True))


class StepEncoder:
    """An ORM also learns to write the right solutions, which keeps its features of use."""

    def __init__(self, config: TrainConfig, folder: Path) -> None:
        verifier = VerifierConfig(
            config.model,
            format=VERIFIER_FORMAT,
            separator=config.separator,
            trust_remote_code=config.trust_remote_code,
        )
        self._format, self._config = load_format(verifier, folder, config.chat), config

    def __call__(self, example: LabelledSteps) -> Tokens:
        ids, reads, _ = self._format.encode(example.problem, example.steps)
        targets = [math.nan] * len(ids)
        for place, target in zip(reads, example.targets, strict=True):
            targets[place] = math.nan if target is None else target
        if self._config.kind != "orm":
            return Tokens(ids, targets)
        length = len(ids) - len(self._format.encode(example.problem, [""]).ids)
        if self._config.level == "token":
            targets[-length:] = targets[-1:] * length
        return Tokens(ids, targets, length if targets[-1] and self._config.language_weight else 0)


def _end_of_turn(tokenizer: ChatTokenizer, options: Mapping[str, Any]) -> int:
    """The token with which the template closes a reply, if generation stops at it."""
    closing: list[int] = []
    if tokenizer.template:
        turns = [Message("user", "?"), Message("assistant", SLOT)]
        text = tokenizer.render_text(turns, options, generation_prompt=False)
        closing = tokenizer.encode_markup(text.partition(SLOT)[2])
    for token in (*closing, tokenizer.tokenizer.eos_token_id, *sorted(tokenizer.end_ids)):
        if token in tokenizer.end_ids:
            return int(token)
    raise RequestError("the model names no end-of-sequence token")
